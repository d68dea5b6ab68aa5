"""The linear start as ONNX operators. Its weights stay sparse, and in 16 bits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._linear.model import LinearModel
from .._linear.terms import (
    CATEGORY_VALUE,
    LARGEST_COMPONENT,
    CategoryTerm,
    NumberTerm,
    TextTerm,
    VectorTerm,
)
from .graph import FLOAT, INT64, Graph, Value
from .text import find_tokens

# A chunk's texts are padded to its longest, and each of their tokens may have every class.
_ROWS_AT_ONCE = 16


def linear_margins(graph: Graph, linear: LinearModel, columns: dict[int, Value]) -> Iterator[Value]:
    """Give parts that add up to `LinearModel.margins`, from each column's numbers or codes."""
    weights, terms, tensors = linear.weights.matrix(linear.n_classes), [], []
    for term, at, first in zip(linear.terms, linear.positions, linear.first_tokens, strict=False):
        if isinstance(term, VectorTerm):
            own = graph.constant(weights[first : first + term.width].toarray().astype(np.float16))
            yield _standardised(term, columns[at]).op("MatMul", own.cast(FLOAT))
        else:
            terms.append((term, first))
            tensors.append(Value(graph, term.column.name) if term.kind == "text" else columns[at])
    if terms:
        of_chunk = partial(_of_tokens, weights, terms)
        yield graph.by_chunks(of_chunk, tensors, _ROWS_AT_ONCE, linear.n_classes)


def _standardised(term: VectorTerm, cells: Value) -> Value:
    means, deviations = np.array([term.means, term.deviations], np.float32)
    scores = (cells - means) / deviations
    scores = scores.replaced(scores.op("IsNaN"), np.float32(0))
    scores = scores.op("Clip", *np.array([-1, 1], np.float32) * LARGEST_COMPONENT)
    return scores * np.float32(term.width**-0.5)


def _tokens_of_cells(term: CategoryTerm | NumberTerm, cells: Value, first: int) -> Value:
    """Give rows x tokens, numbered from `first`, with -1 for none."""
    if isinstance(term, CategoryTerm):
        table = np.full((len(term.column.code_of) + 1, 1), -1, np.int32)
        table[list(term.codes), 0] = first + np.arange(len(term.codes))
        return cells.replaced(cells.op("IsNaN"), np.float32(-1)).cast(INT64).look_up(table)
    edges, bags = term.by_interval
    table = np.append(first + bags.tokens, [-1, -1]).reshape(-1, 2).astype(np.int32)
    is_past = cells.cast(FLOAT).op("Unsqueeze", [1]).op("GreaterOrEqual", edges)
    intervals = is_past.cast(INT64).op("ReduceSum", [1], keepdims=0)
    return intervals.replaced(cells.op("IsNaN"), -1).look_up(table)


def _of_tokens(weights: sparse.csr_array, terms: list[tuple[Any, int]], *tensors: Value) -> Value:
    """Add up rows x classes from the cells of each term, which comes with its first token."""
    graph, n_classes, found, looked_up = tensors[0].graph, weights.shape[1], [], []
    for (term, first), cells in zip(terms, tensors, strict=True):
        if not isinstance(term, TextTerm):
            looked_up.append(_tokens_of_cells(term, cells, first))
            continue
        rows, tokens = find_tokens(term, cells)
        counts = (tokens > -1).cast(FLOAT).summed_into(cells.op("Shape"), rows, np.float32)
        values = counts.op("Pow", np.float32(-0.5))[rows]
        found.append((rows, (tokens + first).replaced(tokens < 0, -1), values))
    if looked_up:
        matrix = graph.op("Concat", *looked_up, axis=1)
        tokens = matrix.op("Reshape", [-1]).cast(INT64)
        values = graph.op("Expand", np.float32(CATEGORY_VALUE), tokens.op("Shape"))
        found.append((tokens.numbering() / matrix.op("Shape")[1], tokens, values))
    rows, tokens, values = (graph.op("Concat", *own, axis=0) for own in zip(*found, strict=True))

    # Lay the tokens' weights end to end. The token -1 starts where all end, and has none.
    edges = graph.constant(weights.indptr.astype(np.int32))
    starts = tokens.look_up(edges).cast(INT64)
    sizes = ((tokens + 1).look_up(edges).cast(INT64) - starts).op("Max", 0)
    ends = sizes.op("CumSum", 0)
    ones = graph.op("Expand", 1, ends.op("Shape"))
    owners = ones.summed_into(ends[-1:] + 1, ends, np.int64).op("CumSum", 0)[:-1]
    at = owners.numbering() + (starts + sizes - ends).op("GatherElements", owners)
    classes = graph.op("GatherElements", weights.indices.astype(np.min_scalar_type(n_classes)), at)
    amounts = graph.op("GatherElements", weights.data.astype(np.float16), at).cast(FLOAT)
    amounts *= values.op("GatherElements", owners)
    places = (rows * n_classes).op("GatherElements", owners) + classes.cast(INT64)
    size = tensors[0].op("Shape", end=1) * n_classes
    return amounts.summed_into(size, places, np.float32).op("Reshape", [-1, n_classes])
