"""Which rows go together: those of one group, or else those that are near in time or in the file.

The held-out split, the linear start's folds and the choice of columns all go by this one key.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sklearn_xgbgpu_connectors.errors import DataError

from .._backends.base import Session
from . import values
from .block import Block
from .copies import value_hashes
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
# A column of fewer values is no ID. Nor, without a date or groups, is one that is seldom new.
_FEWEST_IDS, _LEAST_NEW_IDS = 64, 0.1
# The commonest merchants have more than this share of the rows, and hardly any ID does.
_LARGEST_SHARE = 0.005
# Of an ID's repeated rows, the share that has the class of the value's first.
_LEAST_PURITY = 0.95


@dataclass(frozen=True)
class Key:
    """A number for each row: from the column `name`, which `by` describes, or its position."""

    by: str = BY_TIME
    name: str | None = None
    seed: int = 0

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
        return cls(name=min(fine, key=n_days.__getitem__, default=None))

    def of(self, block: Block) -> np.ndarray:
        """(rows,): NaN where the value is missing."""
        if self.name is None:
            return block.ids.astype(np.float64)
        array = block.column(self.name)
        family = values.family_of(array, f"Column {self.name!r} in {block.where}")
        if family is None:
            return np.full(len(array), np.nan)
        if self.by == BY_GROUP and family != values.VECTOR:
            hashes = value_hashes(array)
            keys = pd.util.hash_array(hashes ^ np.uint64(self.seed)) >> np.uint64(11)
            return np.where(hashes > 0, keys, np.nan)
        if family == values.TEXT:
            array = iso_dates(array, f"`{self.by}` has column {self.name!r}, which", block.where)
        elif family in (values.BYTES, values.VECTOR):
            wanted = "dates, ISO 8601 text or numbers" if self.by == BY_TIME else "single values"
            raise DataError(
                f"`{self.by}` has column {self.name!r}, which is {family} in {block.where} (first "
                f"value {values.first_value(array)}). Convert it to {wanted}."
            )
        return values.as_numbers(array).astype(np.float64)


def find_ids(session: Session, spool: Spool, profile: Profile, key: Key) -> dict[str, bool]:
    """Find the columns whose values repeat only among rows that go together, as an invoice's do.

    Such a value says nothing about later rows. Each comes with whether its rows share their class.
    """
    found, n_rows = {}, profile.n_rows
    for name, column in profile.columns.items():
        counts = np.sort(column.counts)
        is_often_new = len(counts) >= _LEAST_NEW_IDS * n_rows
        if column.is_date or column.named_as == "categories" or len(counts) < _FEWEST_IDS:
            continue
        if counts[counts > 1].sum() < 0.05 * n_rows or not (key.name or is_often_new):
            continue
        recurring, purity = _repeats(session, spool, name, key)
        # A file may be sorted by merchant. The two commonest values may stand for "none".
        is_local = recurring < _MOST_RECURRING and (
            key.name or counts[-3] < _LARGEST_SHARE * n_rows
        )
        if is_local or (purity >= _LEAST_PURITY and is_often_new and not key.name):
            found[name] = purity >= _LEAST_PURITY
    return found


def _repeats(session: Session, spool: Spool, name: str, key: Key) -> tuple[float, float]:
    """Measure the shares of the repeated rows whose value recurs, and that keep to its class."""
    rate = _ROWS_TO_JUDGE / len(spool)

    def of_block(block: Block) -> list[np.ndarray]:
        hashes = value_hashes(block.column(name))
        is_drawn = (hashes > 0) & (hashes < rate * 2.0**64)  # all rows of some values
        return [hashes[is_drawn], key.of(block)[is_drawn], block.codes[is_drawn]]

    hashes, keys, codes = spool.gather(session, of_block)
    groups = pd.DataFrame({"key": keys, "code": codes}).groupby(hashes, sort=False)
    if not (repeats := groups.size() - 1).any() or np.isnan(keys).all():
        return 1.0, 0.0
    span = np.ptp(np.nanquantile(keys, [0.02, 0.98])) * (key.by == BY_TIME)
    recurs = groups["key"].max() - groups["key"].min() > _SHORTEST_SPAN * span
    n_unlike = np.count_nonzero(codes != groups["code"].transform("first"))
    # The largest value may stand for "none", so each counts for a few rows at most.
    return np.average(recurs, weights=repeats.clip(0, 32)), 1 - n_unlike / repeats.sum()
