"""The whole model as an ONNX graph: the columns, any linear start, the trees and the labels."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from .._data import values
from .._linear.model import LinearModel
from .._linear.terms import CATEGORY_VALUE, LARGEST_COMPONENT, CategoryTerm, NumberTerm, VectorTerm
from .._model.model import Model, label_text
from .._version import __version__
from .columns import encode
from .graph import FLOAT, INT64, Graph, Value
from .trees import add_trees


def to_onnx(model: Model) -> Any:
    schema, linear = model.schema, model.linear
    _check_expressible(model)
    graph = Graph.avoiding(schema.names)
    terms = zip(linear.positions, linear.terms, strict=True) if linear else ()
    widths = {position: term.width for position, term in terms if isinstance(term, VectorTerm)}
    features, columns = encode(graph, schema, widths)
    if schema.is_sparse:
        features = features.replaced(features.op("Equal", np.float32(0)), np.float32("nan"))
    shape = features.op("Shape", end=1).op("Concat", [len(schema.classes)], axis=0)
    start = graph.op("Expand", model.nodes.intercept, shape)
    for margins in _linear_margins(graph, linear, columns) if linear else ():
        start += margins
    margins = add_trees(model.nodes, features, start)

    labels = _labels(schema.classes)
    best = graph.op("Gather", labels, margins.op("ArgMax", axis=1, keepdims=0))
    graph.output(best, "prediction", labels.dtype, ["rows"])
    graph.output(margins.op("Softmax"), "probabilities", np.float32, ["rows", len(labels)])
    return graph.to_model("sklearn_xgbgpu", __version__, {"classes": json.dumps(labels.tolist())})


def _check_expressible(model: Model) -> None:
    if model.linear and (text := model.linear.text_columns):
        raise ValueError(
            f"Column {text[0]!r} is read as words, which ONNX cannot split as the model does. Fit "
            "again with `text_features=[]`, which reads each text as one category, or with an "
            "embedding in the text's place. Or serve this model from Python."
        )
    if "" in model.schema.names:
        raise ValueError("Column '' needs a name to be an input in ONNX. Rename it, and fit again.")


def _linear_margins(
    graph: Graph, linear: LinearModel, columns: dict[int, Value]
) -> Iterator[Value]:
    """Compute each term's margins, as its `bags` and `add_margins` do."""
    weights, edges = linear.weights.matrix(linear.n_classes), linear.first_tokens
    for index, (term, position) in enumerate(zip(linear.terms, linear.positions, strict=True)):
        own, cells = weights[edges[index] : edges[index + 1]].tocoo(), columns[position]
        if isinstance(term, CategoryTerm):
            rows = np.array(term.codes, np.int64)[own.row]
            n_rows = len(term.column.code_of) + 1  # the code -1 takes the last, which is empty
            by_code = sparse.coo_array((own.data, (rows, own.col)), (n_rows, linear.n_classes))
            codes = cells.replaced(cells.op("IsNaN"), np.float32(-1)).cast(INT64)
            yield _table(graph, by_code).op("Gather", codes) * np.float32(CATEGORY_VALUE)
        elif isinstance(term, NumberTerm):
            bounds, bags = term.by_interval
            of_bags = sparse.csr_array(
                (bags.values, bags.tokens, bags.edges), (len(bounds) + 2, own.shape[0])
            )
            yield _table(graph, (of_bags @ own).tocoo(), np.float32).op(
                "Gather", _interval(cells, bounds)
            )
        else:
            assert isinstance(term, VectorTerm)
            means, deviations = np.array([term.means, term.deviations], np.float32)
            scores = (cells - means) / deviations
            scores = scores.replaced(scores.op("IsNaN"), np.float32(0))
            scores = scores.op("Clip", *np.array([-1, 1], np.float32) * LARGEST_COMPONENT)
            yield (scores * np.float32(term.width**-0.5)).op("MatMul", _table(graph, own))


def _interval(cells: Value, edges: np.ndarray) -> Value:
    """Find each number's interval by bisection, as `NumberTerm` does. NaN gets the one after."""
    graph, numbers, n_steps = cells.graph, cells.cast(FLOAT), len(edges).bit_length()
    padded = graph.constant(np.pad(edges, (1, 2**n_steps), constant_values=np.inf))
    found = numbers.op("IsNaN").cast(INT64) * np.int64(len(edges) + 1)
    for step in 2 ** np.arange(n_steps)[::-1]:
        is_past = numbers.op("GreaterOrEqual", padded.op("Gather", found + step))
        found += is_past.cast(INT64) * step
    return found


def _table(graph: Graph, weights: sparse.coo_array, kind: type = np.float16) -> Value:
    """Store weights sparse and in float16. A runtime makes it dense when it loads."""
    size, places = int(np.prod(weights.shape)), np.ravel_multi_index(weights.coords, weights.shape)
    indices = graph.constant(places.astype(np.min_scalar_type(size))).cast(INT64)
    stored = graph.constant(weights.data.astype(kind)).cast(FLOAT)
    zeros = graph.op("ConstantOfShape", [size])
    return zeros.op("ScatterElements", indices, stored).op("Reshape", weights.shape)


def _labels(classes: pa.Array) -> np.ndarray:
    """Keep the type of numbers and booleans, and write any other label as text."""
    classes = values.decoded(classes)
    kind = classes.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.asarray(classes.to_numpy(zero_copy_only=False))
    return np.array([label_text(label) for label in classes.to_pylist()], object)
