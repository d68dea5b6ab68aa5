"""The warning about rows that are unlike training's, and the check for it before a fit."""

import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DriftWarning, warn

from . import values
from .column import Column
from .profile import ColumnProfile

# Fewer values may all be new by chance.
FEWEST_VALUES = 50


def warn_if_all_new(column: Column, profile: ColumnProfile, where: str, learns: bool) -> None:
    """For rows that were profiled: validation rows, or a warm start's, which `learns` them."""
    if profile.categories is None or profile.family != column.family or column.has_rounded_names:
        return
    found, counts = profile.categories.sorted()
    if counts.sum() >= FEWEST_VALUES and not pc.is_in(found, column.categories).true_count:
        problem = all_new(column, where, values.first_value(found), learns)
        message = f"{problem} Write the values as in training, or fit afresh."
        warn(message, DriftWarning)


def all_new(column: Column, where: str, example: str, learns: bool = False) -> str:
    assert column.categories is not None
    outcome = "all are learned anew" if learns else "it counts as missing"
    return (
        f"Column {column.name!r} in {where} has no value that occurs in training, so {outcome}. "
        f"It has {example} where training has {values.first_value(column.categories)}."
    )
