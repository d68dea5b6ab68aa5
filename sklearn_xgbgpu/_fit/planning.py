"""A fit's memory plan, from what the survey found and what the workers have."""

import math
import warnings
from collections import Counter
from typing import Any

from .._backends.base import Worker
from .._planning import parameters
from .._planning.buffers import Layout, Shape
from .._planning.memory import MemoryPlan, plan_fit
from .profiling import Survey

# The plan is saved as JSON, which has no infinity.
_NO_LIMIT = 2.0**62


def device_of(workers: list[Worker]) -> str:
    return "cuda" if workers[0].gpu else "cpu"


def shape_of(
    found: Survey, strategy: str, params: dict[str, Any], n_rounds: int, workers: list[Worker]
) -> Shape:
    schema = found.schema
    n_values = max(2, math.ceil(found.n_rows * found.density))
    columns = [schema.columns[index] for index in schema.column_of_feature]
    bins = [
        min(params["max_bin"], len(c.categories) if c.categories else n_values) for c in columns
    ]
    ranked = [len(c.categories or ()) for c in schema.columns if c.ranks is not None]
    return Shape(
        found.n_rows,
        found.n_val_rows,
        schema.n_features,
        len(schema.classes),
        n_rounds,
        strategy,
        device_of(workers),
        params["max_bin"],
        parameters.most_leaves(params, found.n_rows),
        sum(bins),
        found.density,
        schema.is_sparse,
        params["tree_method"] == "approx",
        max(worker.threads for worker in workers),
        parameters.searched_share(params, found.n_rows, schema.is_sparse),
        min(params.get("lookup_leaves", 0), max(ranked, default=0)),
    )


def plan_on(workers: list[Worker], shape: Shape, limit: float | None) -> tuple[MemoryPlan, Layout]:
    ranks_on = Counter(worker.host for worker in workers)
    host_free = min(min(w.own_memory, w.host_memory / ranks_on[w.host]) for w in workers)
    gpu_free = min(worker.gpu.free_bytes if worker.gpu else math.inf for worker in workers)
    if limit == math.inf:
        host_free = gpu_free = _NO_LIMIT
    elif limit and shape.device == "cuda":
        gpu_free = limit
    elif limit:
        host_free = limit
    has_cupy = all(worker.has_cupy for worker in workers)
    is_unified = any(worker.gpu and worker.gpu.is_unified for worker in workers)
    plan, layout = plan_fit(shape, len(workers), host_free, gpu_free, has_cupy, is_unified)
    if plan.notes:
        cause = "Memory is short" if has_cupy or shape.device == "cpu" else "CuPy is missing"
        if not shape.is_sparse or layout != Layout():
            warnings.warn(f"{cause}, so the fit is slower. {' '.join(plan.notes)}", stacklevel=2)
    return plan, layout
