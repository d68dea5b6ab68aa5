"""Noticing a column whose categories are all new, which the model takes for missing values."""

import warnings
from collections import Counter
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from . import values
from .column import Column
from .inputs import Roles
from .profile import ColumnProfile
from .schema import Schema

# Fewer values may all be new by chance.
FEWEST_VALUES = 50


class Novelty:
    """Watches batches in order, since small ones add up. It speaks once about a column."""

    def __init__(self, schema: Schema, warn: Callable[[str], None] = warnings.warn) -> None:
        self._warn = warn
        self._watched = dict(schema.closed_columns)
        self._n_new: Counter[int] = Counter()

    def see(self, batch: pa.RecordBatch, roles: Roles, where: str) -> None:
        for index, column in list(self._watched.items()):
            array = roles.feature(batch, index)
            # The first few rows nearly always settle it.
            if any((column.encode(rows, where) >= 0).any() for rows in (array[:8], array)):
                self._n_new[index] = 0
                continue
            self._n_new[index] += len(values.decoded(array).drop_null())
            if self._n_new[index] >= FEWEST_VALUES:
                self._warn(_message(column, where, values.first_value(array)))
                del self._watched[index]


def warn_if_all_new(column: Column, profile: ColumnProfile, where: str, learns: bool) -> None:
    """For rows that were profiled: validation rows, or a warm start's, which `learns` them."""
    if profile.categories is None or profile.family != column.family or column.has_rounded_names:
        return
    found, counts = profile.categories.sorted()
    if counts.sum() >= FEWEST_VALUES and not pc.is_in(found, column.categories).true_count:
        warnings.warn(_message(column, where, values.first_value(found), learns), stacklevel=2)


def _message(column: Column, where: str, example: str, learns: bool = False) -> str:
    assert column.categories is not None
    outcome = "all are learned anew" if learns else "it counts as missing"
    return (
        f"Column {column.name!r} in {where} has no value that occurs in training, so {outcome}. "
        f"It has {example} where training has {values.first_value(column.categories)}. "
        "Write the values as in training, or fit afresh."
    )
