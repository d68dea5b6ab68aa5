"""Opening the GPU: which card, whose memory, and whether the kernels work on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from .._planning.devices import OR_CPU
from .._trees.tree import Tree
from . import cpu
from .cuda import Kernels


@contextmanager
def opened() -> Iterator[Kernels]:
    """On the card that XGBoost and the memory plan use, whichever this thread had chosen."""
    import cupy

    # Importing cuDF hands CuPy's allocations to RMM, which may wait for the card at each of them,
    # or take them from a pool that the plan does not count as free.
    with cupy.cuda.Device(0), cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
        yield _checked_kernels(cupy)


@cache
def _checked_kernels(cupy: Any) -> Kernels:
    """A broken CuPy or driver must not give a wrong model."""
    kernels = Kernels(cupy)
    for name, (found, expected) in _one_round_both_ways(kernels).items():
        if not np.allclose(found, expected, rtol=1e-4, atol=1e-5):
            raise RuntimeError(
                f"The GPU gives other {name} than the host. Check that CuPy matches the driver's "
                "CUDA version" + OR_CPU
            )
    return kernels


def _one_round_both_ways(kernels: Kernels) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng, n_rows, n_classes = np.random.default_rng(0), 70, 300
    tree = Tree.of_intervals(0, np.arange(4) / 3, np.ones(3), np.ones(3), n_features=1)
    inputs = (
        rng.random((n_rows, 1), np.float32),
        rng.dirichlet(np.ones(n_classes), n_rows).astype(np.float32),
        rng.integers(n_classes, size=n_rows, dtype=np.int32),
        rng.random(n_rows, np.float32),
        rng.random((3, n_classes), np.float32) + 0.5,
    )

    def one_round(xp: Any, kernels: Any, *tables: Any) -> dict[str, Any]:
        features, exp_margins, labels, weights, factors = map(xp.array, inputs)
        leaves, sums = xp.zeros(n_rows, np.int32), xp.zeros((2, 3, n_classes))
        normalisers, residuals, sketch = (xp.ones(n_rows, np.float32) for _ in range(3))
        kernels.walk(features, *tables, leaves)
        per_row = leaves, leaves, labels, weights, normalisers, residuals, sketch
        kernels.update_and_sum(exp_margins, *per_row, factors, factors[0], sums)
        nodes = tree.nodes["left_children"], tree.leaf_of_node
        ratios = kernels.smoothed_ratios(sums[0], sums[1], *nodes, 1.0)
        counts = xp.zeros((3, 1, n_classes))
        kernels.add_leaf_values(exp_margins, leaves, ratios)
        kernels.count(exp_margins, labels, weights, xp.zeros((1, n_classes), np.float32), counts)
        return {"sums": sums, "gradients": sketch, "leaf values": ratios, "scores": counts}

    on_gpu = one_round(kernels.xp, kernels, kernels.upload_nodes(tree))
    on_host = one_round(np, cpu, *tree.walking_tables())
    return {name: (on_gpu[name].get(), on_host[name]) for name in on_host}
