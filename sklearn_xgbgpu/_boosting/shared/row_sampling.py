"""Gradient-based sampling: drop learned rows at random, and weight up those that stay.

Sums over the rest remain unbiased, and a dropped row is never visited again.
"""

from typing import Any

import numpy as np
import xgboost

from ..._data.rows import Rows
from ..collective import gathered, summed
from ..device import Device

# With fewer rows a round is cheap anyway.
FEWEST_ROWS_TO_SAMPLE = 20_000
# A row always stays while it has this residual, or this many times the mean.
_SAFE_RESIDUAL, _SAFE_TIMES_THE_MEAN = 0.1, 2.0
# One row stands for at most this many, and a class keeps about this many.
_LARGEST_UPWEIGHT, _FEWEST_ROWS_A_CLASS = 16, 50
# Dropping rows means a new matrix, which pays only if enough of them go.
_MOST_KEPT = 0.6
# A row's importance is (its residual + the first) / (its class's share ** the second).
_BASE_IMPORTANCE, _RARITY_POWER = 0.01, 0.5


class RowSampler:
    """
    Attributes
    ----------
    rows : this rank's rows that are still trained on, with their present weights
    n_rows, n_rows_at_first, mean_weight : over all ranks; the mean is of the rows at first
    ceiling : the most that a row counts for outside the loss; see _data/weighing.py
    """

    def __init__(
        self, rows: Rows, device: Device, shares: np.ndarray, seed: int, ceiling: float
    ) -> None:
        self.rows, self._device, self._shares, self._seed = rows, device, shares, seed
        self.ceiling = ceiling
        xp, of_ranks = device.xp, gathered([len(rows)])[:, 0]
        self.n_rows = self.n_rows_at_first = int(of_ranks.sum())
        class_rows = summed(device.to_host(xp.bincount(rows.labels, minlength=len(shares))))
        by_class = _FEWEST_ROWS_A_CLASS / np.maximum(class_rows, 1)
        self._least_rate = np.maximum(by_class, 1 / _LARGEST_UPWEIGHT)
        self._upweights = xp.ones(len(rows), np.float32)
        self.mean_weight = float(device.sum_of_rows(self.tempered_weights) / self.n_rows)
        # Positions among all ranks' rows, so that draws do not depend on how rows are divided.
        self._ids = xp.arange(len(rows)) + int(of_ranks[: xgboost.collective.get_rank()].sum())
        self._next_round = 1

    @property
    def tempered_weights(self) -> Any:
        """(rows,): the present weights, with outliers at the ceiling."""
        if self.ceiling == np.inf:
            return self.rows.weights
        return self._device.xp.minimum(
            self.rows.weights, self._upweights * np.float32(self.ceiling)
        )

    def by_label(self, of_classes: np.ndarray) -> Any:
        """(rows,): each row's entry of its own class."""
        return self._device.xp.asarray(of_classes, np.float32)[self.rows.labels]

    def importance(self, residuals: Any, is_adaptive: bool) -> Any:
        """(rows,): how much each row should count for bins, samples and lookups."""
        weights = self.tempered_weights / np.float32(self.mean_weight)
        if not is_adaptive:
            return weights
        rarity = self.by_label(self._shares**-_RARITY_POWER)
        return weights * rarity * (residuals + np.float32(_BASE_IMPORTANCE))

    def is_due(self, round_index: int) -> bool:
        return self.n_rows >= FEWEST_ROWS_TO_SAMPLE and round_index >= self._next_round

    def drop_learned_rows(self, residuals: Any, mean_residual: float, round_index: int) -> Any:
        """The positions of the rows that stay, or None if too few would go."""
        self._next_round = round_index + 1 + round_index // 8
        safe = min(_SAFE_RESIDUAL, _SAFE_TIMES_THE_MEAN * mean_residual) * self.mean_weight
        floor = self._upweights * self.by_label(self._least_rate)
        by_residual = residuals * self.rows.weights / np.float32(safe)
        rates = self._device.xp.maximum(by_residual, floor).clip(None, 1)
        if self._device.sum_of_rows(rates) > _MOST_KEPT * self.n_rows:
            return None
        kept = self.draw(rates, "thinning", round_index)
        self.n_rows = int(gathered([len(kept)]).sum())
        self._ids, self._upweights = self._ids[kept], self._upweights[kept] / rates[kept]
        before, self.rows = self.rows, self.rows.take(kept, self.rows.weights[kept] / rates[kept])
        before.features.close()
        return kept

    def draw(self, rates: Any, purpose: str, occasion: int) -> Any:
        """The positions of rows drawn, each at its own rate. No rank is left with none.

        `purpose` and `occasion` seed the draw.
        """
        salt = np.random.default_rng([self._seed, occasion, *purpose.encode()]).integers(2**62)
        drawn = self._device.xp.flatnonzero(_uniform(self._ids ^ salt) < rates)
        return drawn if len(drawn) else rates.argmax(keepdims=True)


def _uniform(keys: Any) -> Any:
    """A number in [0, 1) that each int64 decides, by SplitMix64's mixing. It overwrites `keys`."""
    bits = keys.view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53
