"""Opening the GPU: which card, whose memory, and whether the kernels work on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from scipy.special import softmax

from .._trees.tree import Tree
from . import cpu, linear, linear_cuda
from .cuda import Kernels

# Earlier versions give a kernel garbage in place of a null pointer.
_OLDEST_CUPY = 14


@contextmanager
def opened() -> Iterator[Kernels]:
    """Yield the kernels on the first card, which XGBoost and the memory plan use.

    CuPy's device and allocator belong to a thread, so only this thread may use the card.
    """
    import cupy

    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise ImportError(f"It is version {cupy.__version__}, and {_OLDEST_CUPY} is needed.")
    # Importing cuDF hands CuPy's allocations to RMM, which may wait for the card at each of them,
    # or take them from a pool that the plan does not count as free.
    with cupy.cuda.Device(0), cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
        yield _checked_kernels(cupy)


@cache
def _checked_kernels(cupy: Any) -> Kernels:
    """Compile the kernels and try each, since a broken CuPy or driver may give a wrong model."""
    kernels = Kernels(cupy)
    results = _one_round_both_ways(kernels) | _linear_start_both_ways(kernels)
    for name, (found, expected) in results.items():
        # A weight is a whole number, which may be rounded the other way at each step.
        tolerance = 8 if name == "linear weights" else 1e-5
        if not np.allclose(found, expected, rtol=1e-4, atol=tolerance):
            raise RuntimeError(f"The GPU gives other {name} than the host.")
    return kernels


def _one_round_both_ways(kernels: Kernels) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng, n_rows, n_classes = np.random.default_rng(0), 70, 300
    tree = Tree.of_intervals(0, np.arange(4) / 3, np.ones(3), np.ones(3), n_features=1)
    features = rng.random((n_rows, 1), np.float32)
    start = rng.dirichlet(np.ones(n_classes), n_rows).astype(np.float32)
    values = rng.random((3, n_classes), np.float32) + 0.5
    labelled = rng.integers(n_classes, size=n_rows, dtype=np.int32), rng.random(n_rows, np.float32)

    def one_round(xp: Any, kernels: Any, *tables: Any) -> dict[str, Any]:
        margins, factors, labels, weights = map(xp.array, (start, values, *labelled))
        leaves, sums = xp.zeros(n_rows, np.int32), xp.zeros((2, 3, n_classes))
        normalisers, residuals, sketch = (xp.ones(n_rows, np.float32) for _ in range(3))
        kernels.walk(xp.array(features), *tables, leaves)
        per_row = leaves, leaves, labels, weights, normalisers, residuals, sketch
        kernels.update_and_sum(cpu.packed(xp.array(start)), *per_row, factors, factors[0], sums)
        nodes = tree.nodes["left_children"], tree.leaf_of_node
        ratios = kernels.smoothed_ratios(sums[0], sums[1], *nodes, 1.0)
        counts = xp.zeros((3, 1, n_classes))
        kernels.add_leaf_values(margins, leaves, ratios)
        offsets = xp.zeros((1, n_classes), np.float32)
        kernels.count(margins, labels, weights, offsets, xp.ones(1, np.int32), counts)
        return {
            "leaves": leaves,
            "sums": sums,
            "gradients": sketch,
            "leaf values": ratios,
            "scores": counts,
            "sums by category": kernels.sum_by_index(leaves.astype(np.int64), weights, 3),
        }

    on_gpu = one_round(kernels.xp, kernels, kernels.upload_nodes(tree))
    on_host = one_round(np, cpu, *tree.walking_tables())
    # Between them, the two calls leave out each array that may be None.
    rows, forest = kernels.xp.array(features), kernels.upload_forest([tree], values, start[0])
    on_gpu["classes"] = kernels.predict(rows, forest, probabilities=False)
    on_host["classes"] = (start[0] + values[on_host["leaves"]]).argmax(axis=1)
    on_gpu["probabilities"] = kernels.predict(rows, forest, True, start=kernels.xp.array(start))
    on_host["probabilities"] = softmax(start + values[on_host["leaves"]], axis=1)
    return {name: (on_gpu[name].get(), on_host[name]) for name in on_host}


def _linear_start_both_ways(kernels: Kernels) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng, n_rows, n_classes, n_tokens = np.random.default_rng(0), 12, 40, 9
    edges, of_rows = np.array([0, 0, 1, 4, 74]), rng.integers(4, size=(n_rows, 2), dtype="i4")
    bags = edges, rng.integers(n_tokens, size=74, dtype="i4"), rng.random(74, "f4") / 4, of_rows
    rows, intercept = np.arange(n_rows, dtype=np.int32), np.zeros(n_classes, np.float32)
    problem = linear.Problem(
        bags, np.array([0.25, -1]), 3 * rows, rng.random(n_rows, "f4"), intercept, n_tokens
    )
    on_gpu, on_host = linear_cuda.Descent(kernels, problem, 8), linear.Descent(problem, 8)
    steps = (slice(0, 8), 2.0), (slice(8, 16), 1.0)
    # The first token has whole lines of weights, and each of the others two weights.
    ends = linear.whole_lines(n_classes) + 2 * np.arange(n_tokens)
    classes = np.arange(ends[-1], dtype=np.uint16) % n_classes
    packed = rng.integers(99, size=ends[-1], dtype="i2"), classes, np.r_[0, ends], np.float32(0.01)
    margins, first_tokens = np.empty((n_rows, n_classes), np.float32), np.zeros(n_rows, np.int64)
    found = linear_cuda.Margins(kernels, packed, n_classes).of(bags, first_tokens)
    linear.write_margins(bags, first_tokens, packed, margins)
    return {
        "linear weights": (on_gpu.fit(rows, steps, 0, 1), on_host.fit(rows, steps, 0, 1)),
        "linear margins": (found.get(), margins),
    }
