"""Which rows go together: those of one group, or else those that are near in time or in the file.

The held-out split, the linear start's folds and the choice of columns all go by this one key.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sklearn_xgbgpu_connectors.errors import DataError

from .._backends.base import Session
from . import values
from .block import Block, uniform
from .copies import value_hashes
from .kinds.dates import iso_dates
from .profile import Profile
from .spool import Spool

BY_TIME, BY_GROUP = "validation_by_time", "validation_by_group"
# A cut is chosen, and a column is judged, on about this many rows.
SAMPLED_ROWS = 2**18
# A date with fewer days than this orders the rows too coarsely.
_FEWEST_DAYS = 8
# Half of an ID's rows share their value with fewer rows than this, and hardly any value has this
# share of all rows. The commonest merchants have far more.
_MOST_ROWS_AN_ID, _LARGEST_SHARE_OF_AN_ID = 32, 0.005
# A value recurs if its rows span this share of the table's time, and an ID's seldom do.
_SHORTEST_SPAN, _MOST_RECURRING = 0.05, 0.2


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


def find_ids(session: Session, spool: Spool, profile: Profile, key: Key) -> list[str]:
    """Find the columns whose values repeat only among rows that go together, as an invoice's do.

    Such a value tells the class of its own rows, and nothing about later ones.
    """
    found = []
    for name, column in profile.columns.items():
        counts = np.sort(column.counts)
        if (
            column.is_date
            or column.named_as == "categories"
            or counts[counts > 1].sum() < 0.05 * profile.n_rows
        ):
            continue
        middle = counts[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        # The two commonest may stand for "none".
        is_flat = len(counts) > 2 and counts[-3] < _LARGEST_SHARE_OF_AN_ID * profile.n_rows
        if middle <= _MOST_ROWS_AN_ID and is_flat and not _recurs(session, spool, name, key):
            found.append(name)
    return found


def _recurs(session: Session, spool: Spool, name: str, key: Key) -> bool:
    rate = SAMPLED_ROWS / len(spool)

    def of_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
        hashes = value_hashes(block.column(name))
        is_drawn = (hashes > 0) & (uniform(hashes) < rate)  # all rows of some values
        return hashes[is_drawn], key.of(block)[is_drawn]

    hashes, keys = spool.gather(session, of_block)
    by_value = pd.Series(keys).groupby(hashes).agg(["count", "min", "max"])
    by_value = by_value[by_value["count"] > 1]
    if by_value.empty:
        return True
    span = np.ptp(np.nanquantile(keys, [0.02, 0.98]))
    recurs = by_value["max"] - by_value["min"] > (key.by == BY_TIME) * _SHORTEST_SPAN * span
    return bool(np.average(recurs, weights=by_value["count"]) > _MOST_RECURRING)
