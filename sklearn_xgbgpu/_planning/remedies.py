"""What would make a job fit. Each remedy is planned before it is offered."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from . import parameters
from .buffers import Shape
from .layouts import Room
from .relevance import Relevance


def remedies(shape: Shape, room: Room) -> list[str]:
    """List the changes that would each make room, by as small a step as does."""

    def changed(**params: Any) -> Shape:
        return replace(shape, params={**shape.params, **params})

    def first_fitting(text: str, changes: Iterable[tuple[Any, Shape]]) -> list[str]:
        return next(([text.format(value)] for value, new in changes if room.best_layout(new)), [])

    found = []
    if n_workers := room.fewest_workers(shape):
        found.append(f"use {n_workers} workers that each have this much memory")
    if not parameters.beyond_shared(shape.params) and all(map(room.best_layout, _as_shared(shape))):
        found.append("set `strategy='shared'`")
    for name, values in (
        ("subsample", ["auto"] * ("working_rows" in shape.params)),
        ("tree_method", ["hist"]),
        ("max_bin", (1024, 512, 256, 128, 64, 32, 16)),
    ):
        found += first_fitting(f"set `{name}={{!r}}`", ((v, changed(**{name: v})) for v in values))
    depths = ((n, changed(max_depth=n, max_leaves=0)) for n in range(12, 2, -1))
    found += first_fitting("set `max_depth={}`", depths)
    rounds = (n for n in (100, 50, 20, 10) if n < shape.n_rounds)
    found += first_fitting(
        "set `n_estimators={}`", ((n, replace(shape, n_rounds=n)) for n in rounds)
    )
    rows = (shape.n_rows >> halvings for halvings in range(1, 5) if shape.n_rows > 1000)
    found += first_fitting("train on {:,} rows", ((n, replace(shape, n_rows=n)) for n in rows))
    least = replace(changed(max_bin=32, max_depth=4), n_rounds=min(20, shape.n_rounds))
    together = "set `max_bin=32`, `max_depth=4` and `n_estimators={}`"
    return found or first_fitting(together, [(least.n_rounds, least)])


def _as_shared(shape: Shape) -> list[Shape]:
    """Return the job under `shared`: with its largest default trees, and with those it has."""
    relevance = Relevance(n_effective=1, n_distinct=shape.n_features)
    problem = {name: getattr(shape, name) for name in ("n_rows", "n_classes", "device")}
    own = {name: shape.params[name] for name in ("max_bin", "max_depth")}
    both = (
        parameters.resolve("shared", given, relevance=relevance, **problem) for given in ({}, own)
    )
    return [replace(shape, strategy="shared", params=params) for params in both]
