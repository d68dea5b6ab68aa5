"""What would make a job fit. Each remedy is planned before it is offered."""

from dataclasses import replace
from typing import Any

from . import parameters
from .buffers import Shape
from .layouts import Room
from .relevance import Relevance

_STEPS: dict[str, Any] = {
    "subsample": ["auto"],
    "tree_method": ["hist"],
    "max_bin": [1024, 512, 256, 128, 64, 32, 16],
    "max_depth": range(12, 2, -1),
    "n_estimators": [100, 50, 20, 10],
}


def remedies(shape: Shape, room: Room) -> list[str]:
    """List the changes that would each make room, by as small a step as does."""

    def would_fit(
        n_estimators: int = shape.n_rounds, rows: int = shape.n_rows, **given: Any
    ) -> bool:
        params = {**shape.params, **given} | ({"max_leaves": 0} if "max_depth" in given else {})
        changed = replace(shape, n_rounds=n_estimators, n_rows=rows, params=params)
        return room.best_layout(changed) is not None

    found = []
    if n_workers := room.fewest_workers(shape):
        found.append(f"use {n_workers} workers that each have this much memory")
    if not parameters.beyond_shared(shape.params) and all(map(room.best_layout, _as_shared(shape))):
        found.append("set `strategy='shared'`")
    for name, values in _STEPS.items():
        found += [f"set `{name}={v!r}`" for v in values if would_fit(**{name: v})][:1]
    halves = (max(1, shape.n_rows // parts) for parts in (2, 4, 8, 16))
    found += [f"train on {n_rows:,} rows" for n_rows in halves if would_fit(rows=n_rows)][:1]
    if not found and would_fit(max_bin=32, max_depth=4, n_estimators=20):
        return ["set `max_bin=32`, `max_depth=4` and `n_estimators=20`"]
    return found


def _as_shared(shape: Shape) -> list[Shape]:
    """Return the job under `shared`: with its largest default trees, and with those it has."""
    relevance = Relevance(n_effective=1, n_distinct=shape.n_features)
    problem = {name: getattr(shape, name) for name in ("n_rows", "n_classes", "device")}
    own = {name: shape.params[name] for name in ("max_bin", "max_depth")}
    both = (
        parameters.resolve("shared", given, relevance=relevance, **problem) for given in ({}, own)
    )
    return [replace(shape, strategy="shared", params=params) for params in both]
