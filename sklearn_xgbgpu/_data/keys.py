"""Which rows go together: those of one group, or else those that are near in time or in the file.

The held-out split, the linear start's folds and the choice of columns all go by this one key.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError, warn

from .._backends.base import Session
from . import names, values
from .block import Block, uniform
from .kinds.categories import Category
from .kinds.column import Column, Number, Text
from .kinds.dates import iso_dates
from .profile import Profile
from .spool import Spool

BY_TIME, BY_GROUP = "validation_by_time", "validation_by_group"
# A cut is chosen, and a column is judged, on about this many rows.
SAMPLED_ROWS, _ROWS_TO_JUDGE = 2**18, 2**16
# A date with fewer days than this orders the rows too coarsely.
_FEWEST_DAYS = 8
# A value recurs if its rows span this share of the table's time, and an ID's seldom do.
_SHORTEST_SPAN, _MOST_RECURRING = 0.05, 0.2
# An ID has at least this many values, and this share of its rows repeat one.
_FEWEST_IDS, _LEAST_REPEATED = 64, 0.05
# Without a date or groups, it must have this many values a row, and half with this few rows.
_LEAST_NEW_IDS, _USUAL_LINES = 0.1, 4
# The commonest merchants have more than this share of the rows, and hardly any ID does.
_LARGEST_SHARE = 0.005
# How far an ID's rows share their class, from 0 for chance to 1.
_LEAST_PURITY = 0.95


@dataclass(frozen=True)
class Key:
    """A number for each row: from the column `name`, which `by` describes, or its position."""

    by: str = BY_TIME
    name: str | None = None
    seed: int = 0
    # Whether the user named it. A date that was only found may be a merchant's, not the rows' own.
    is_named: bool = True

    @classmethod
    def found_in(cls, profile: Profile) -> "Key":
        """Take the rows' own date, if they have one that is seldom missing."""
        n_days = {
            name: column.largest - column.smallest
            for name, column in profile.columns.items()
            if column.is_date and column.n_numbers > 0.9 * profile.n_rows
        }
        fine = [name for name, span in n_days.items() if span >= _FEWEST_DAYS]
        # A date of birth spans decades, and the date of the rows themselves far less.
        return cls(name=min(fine, key=n_days.__getitem__, default=None), is_named=False)

    def of(self, block: Block) -> np.ndarray:
        """(rows,): NaN where the value is missing."""
        if self.name is None:
            return block.ids.astype(np.float64)
        array = block.column(self.name)
        family = values.family_of(array, f"Column {self.name!r} in {block.where}")
        if family is None:
            return np.full(len(array), np.nan)
        if self.by == BY_GROUP and family != values.VECTOR:
            hashes = names.hashes(array)
            keys = pd.util.hash_array(hashes ^ np.uint64(self.seed)) >> np.uint64(11)
            return np.where(hashes > 0, keys, np.nan)
        what = f"`{self.by}` has column {self.name!r}, which"
        if family == values.TEXT:
            array = iso_dates(array, what, block.where, values.DATES)
        elif family in (values.BYTES, values.VECTOR):
            wanted = "dates, ISO 8601 text or numbers" if self.by == BY_TIME else "single values"
            raise DataError(
                f"{what} is {family} in {block.where} (first value {values.first_value(array)}). "
                f"Convert it to {wanted}."
            )
        return values.as_numbers(array).astype(np.float64)


def find_ids(
    session: Session,
    spool: Spool,
    profile: Profile,
    columns: Iterable[Column],
    key: Key,
    may_remember: bool,
) -> dict[str, bool]:
    """Find the columns whose values repeat only among rows that go together, as an invoice's do.

    Such a value says nothing about later rows. Each comes with whether the model is to remember
    its values, which it does if their rows share their class.
    """
    found, n_rows = {}, profile.n_rows
    for name, kind in ((column.name, type(column)) for column in columns):
        own = profile.columns[name]
        if own.named_as == "categories" or name == key.name:
            continue
        if kind is Number and key.name and own.is_integer and own.largest - own.smallest > n_rows:
            repeats = _repeats(session, spool, name, key)
            if repeats.are_local and repeats.are_pure and not repeats.have_order:
                found[name] = False
        counts = np.sort(own.counts if kind in (Category, Text) else [])
        if len(counts) < _FEWEST_IDS or counts[counts > 1].sum() < _LEAST_REPEATED * n_rows:
            continue
        is_often_new = len(counts) >= _LEAST_NEW_IDS * n_rows and np.median(counts) <= _USUAL_LINES
        # Merchants are local too, in a file that is sorted by them. Two values may mean "none".
        is_flat = is_often_new and counts[-3] < _LARGEST_SHARE * n_rows
        if key.name or is_often_new:
            repeats = _repeats(session, spool, name, key)
            is_remembered = may_remember and repeats.are_pure
            is_likely = (
                key.is_named or is_flat or is_remembered or (is_often_new and repeats.are_pure)
            )
            if (repeats.are_local and is_likely) or (is_remembered and not key.name):
                found[name] = is_remembered
    if not key.is_named and (dropped := [name for name in found if not found[name]]):
        warn(
            f"Column {dropped[0]!r} repeats its values only in "
            + (f"rows that are near by {key.name!r}" if key.name else "neighbouring rows")
            + ", as an invoice number does, so the model will not learn them. If later rows will "
            "have the same values, name it in `categorical_features`."
        )
    return found


class _Repeats(NamedTuple):
    """Whether a column's repeated values stay near by the key, and keep to one class.

    Numbers `have_order` if neighbouring values share their class more often than by chance.
    """

    are_local: bool = False
    are_pure: bool = False
    have_order: bool = False


def _repeats(session: Session, spool: Spool, name: str, key: Key) -> _Repeats:
    """Judge a column on all rows of some of its values."""
    rate = _ROWS_TO_JUDGE / len(spool)

    def drawn_values(cells: pa.Array) -> np.ndarray:
        if pa.types.is_integer(cells.type):
            found = np.asarray(cells.cast(pa.int64(), safe=False).fill_null(0))
        else:
            found = names.hashes(cells).view(np.int64)
        return np.asarray(found * (uniform(found) < rate))

    def of_block(block: Block) -> list[np.ndarray]:
        found = values.by_value(block.column(name), drawn_values, null=0)
        drawn = block.take(found != 0)
        return [found[found != 0], key.of(drawn), drawn.codes]

    found, keys, codes = spool.gather(session, of_block)
    order = found.argsort()
    starts = np.flatnonzero(np.diff(found[order], prepend=0))
    repeats = np.diff(starts, append=len(found)) - 1
    if repeats.sum() <= _LEAST_REPEATED / 2 * len(found) or np.isnan(keys).all():
        return _Repeats()
    spans = np.fmax.reduceat(keys[order], starts) - np.fmin.reduceat(keys[order], starts)
    whole_span = np.ptp(np.nanquantile(keys, [0.02, 0.98])) * (key.by == BY_TIME)
    # The largest value may stand for "none", so each counts for a few rows at most.
    recurring = np.average(spans > _SHORTEST_SPAN * whole_span, weights=repeats.clip(0, 32))
    firsts = codes[np.minimum.reduceat(order, starts)]
    n_unlike = np.count_nonzero(codes[order] != firsts.repeat(repeats + 1))
    by_chance = np.square(np.bincount(firsts)).sum() / len(firsts)
    # Where one class has nearly all rows, any column's values keep to it.
    unlike_by_chance = repeats.sum() * (1 - by_chance / len(firsts))
    return _Repeats(
        are_local=bool(recurring < _MOST_RECURRING),
        are_pure=bool(n_unlike + 1 <= (1 - _LEAST_PURITY) * unlike_by_chance),
        have_order=bool((np.diff(firsts) == 0).sum() > by_chance + 4 * by_chance**0.5),
    )
