"""Dropping rows that the model has learned, at random, and weighting up those that stay.

Sums over the rest remain unbiased, and a dropped row is never visited again.
"""

from typing import Any

import numpy as np
import xgboost

from ..._data.rows import Rows
from ..collective import gathered, summed
from ..place import Place

# With fewer rows a round is cheap anyway.
FEWEST_ROWS_TO_THIN = 20_000
# A row is safe while it lacks this much probability, or this many times the mean.
_SAFE_ERROR, _SAFE_TIMES_THE_MEAN = 0.1, 2.0
# One row stands for at most this many, and a class keeps about this many.
_LARGEST_BOOST, _FEWEST_ROWS_A_CLASS = 16, 50
# Thinning means a new matrix, which pays only if enough rows go.
_MOST_KEPT = 0.6


class Sample:
    """The rows of this rank that are still trained on, and totals over all ranks."""

    def __init__(self, rows: Rows, place: Place, n_classes: int, seed: int) -> None:
        self.rows, self._place, self._seed, xp = rows, place, seed, place.xp
        of_ranks = gathered([len(rows)])[:, 0]
        self.n_rows = self.n_rows_at_first = int(of_ranks.sum())
        self.mean_weight = float(place.sum_of_rows(rows.weights) / self.n_rows)
        class_rows = summed(place.to_host(xp.bincount(rows.labels, minlength=n_classes)))
        by_class = _FEWEST_ROWS_A_CLASS / np.maximum(class_rows, 1)
        self._least_chance = xp.asarray(np.maximum(by_class, 1 / _LARGEST_BOOST), np.float32)
        self._boosts = xp.ones(len(rows), np.float32)
        # Positions among all ranks' rows, so that draws do not depend on how rows are divided.
        self._ids = xp.arange(len(rows)) + int(of_ranks[: xgboost.collective.get_rank()].sum())
        self._next_round = 1

    def is_due(self, round_index: int) -> bool:
        return self.n_rows >= FEWEST_ROWS_TO_THIN and round_index >= self._next_round

    def thin(self, errors: Any, mean_error: float, round_index: int) -> Any:
        """The positions of the rows that stay, or None if too few would go."""
        self._next_round = round_index + 1 + round_index // 8
        safe = min(_SAFE_ERROR, _SAFE_TIMES_THE_MEAN * mean_error) * self.mean_weight
        floor = self._boosts * self._least_chance[self.rows.labels]
        by_error = errors * self.rows.weights / np.float32(safe)
        chances = self._place.xp.maximum(by_error, floor).clip(None, 1)
        if self._place.sum_of_rows(chances) > _MOST_KEPT * self.n_rows:
            return None
        kept = self.draw(chances, "thinning", round_index)
        self.n_rows = int(summed(np.array([float(len(kept))]))[0])
        self._ids, self._boosts = self._ids[kept], self._boosts[kept] / chances[kept]
        before, self.rows = self.rows, self.rows.take(kept, self.rows.weights[kept] / chances[kept])
        before.features.close()
        return kept

    def draw(self, chances: Any, purpose: str, occasion: int) -> Any:
        """The positions of rows drawn with these chances. No rank is left with none."""
        salt = np.random.default_rng([self._seed, occasion, *purpose.encode()]).integers(2**62)
        drawn = self._place.xp.flatnonzero(_uniform(self._ids ^ salt) < chances)
        return drawn if len(drawn) else chances.argmax(keepdims=True)


def _uniform(keys: Any) -> Any:
    """A number in [0, 1) that each int64 decides, by SplitMix64's mixing. It overwrites `keys`."""
    bits = keys.view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53
