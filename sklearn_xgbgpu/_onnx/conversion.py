"""The whole model as an ONNX graph: the columns, any linear start, the trees and the labels."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from .._data import values
from .._linear.terms import VectorTerm
from .._model.model import Model, label_text
from .._version import __version__
from .columns import encode
from .graph import Graph
from .linear import linear_margins
from .trees import tree_margins


def to_onnx(model: Model) -> Any:
    schema, linear = model.schema, model.linear
    if "" in schema.names:
        raise ValueError("Column '' needs a name to be an input in ONNX. Rename it, and fit again.")
    graph = Graph.avoiding(schema.names)
    for name in linear.text_columns if linear else ():
        graph.input(name, object, ["rows"], "string")
    terms = zip(linear.positions, linear.terms, strict=True) if linear else ()
    widths = {position: term.width for position, term in terms if isinstance(term, VectorTerm)}
    features, columns = encode(graph, schema, widths)
    graph.inputs = {
        name: graph.inputs[name] for name in [*schema.names, "X"] if name in graph.inputs
    }
    if schema.is_sparse:
        features = features.replaced(features.equals(np.float32(0)), np.float32("nan"))
    margins = tree_margins(model, features) + model.nodes.intercept
    for own in linear_margins(graph, linear, columns) if linear else ():
        margins += own

    labels = _labels(schema.classes)
    best = margins.op("ArgMax", axis=1, keepdims=0).look_up(labels)
    graph.output(best, "prediction", labels.dtype, ["rows"])
    graph.output(margins.op("Softmax"), "probabilities", np.float32, ["rows", len(labels)])
    return graph.to_model("sklearn_xgbgpu", __version__, {"classes": json.dumps(labels.tolist())})


def _labels(classes: pa.Array) -> np.ndarray:
    """Keep the type of numbers and booleans, and write any other label as text."""
    classes = values.decoded(classes)
    kind = classes.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.asarray(classes.to_numpy(zero_copy_only=False))
    return np.array([label_text(label) for label in classes.to_pylist()], object)
