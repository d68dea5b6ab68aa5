"""The rows that `shared` trains on: a sample by gradient, weighted so that sums stay unbiased.

A row is needed in proportion to its residual. If all rows fit, the set starts with them and sheds
those that it has learned. If not, it is drawn again and again from all rows, after a scan.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from ..._data.rows import Rows
from ..._planning.buffers import CANDIDATES_A_ROW
from ..._planning.shared_recipe import FEWEST_WORKING_ROWS
from ..._utils.threads import ordered_map
from ..collective import gathered, summed
from ..linear_margins import MarginBlock
from ..strategy import StrategyInputs
from .scan import Scan

# A row's importance is (its residual + the first) / (its class's share ** the second).
_BASE_IMPORTANCE, _RARITY_POWER = 0.01, 0.5
# A row is safe from shedding while it has this residual, or this many times the mean.
_SAFE_RESIDUAL, _SAFE_TIMES_THE_MEAN = 0.1, 2.0
# Shedding weights a row up by this much at most, and a class keeps about this many.
_LARGEST_UPWEIGHT, _FEWEST_ROWS_A_CLASS = 16, 50
# Shedding rows means a new matrix, which pays only if enough of them go.
_MOST_KEPT = 0.6
# A draw counts residuals within these bounds. The upper one holds mislabelled rows back.
_DRAWN_RESIDUALS = 0.005, 0.5
# This share of a draw goes to all classes alike, so rare ones keep every row.
_EVEN_SHARE = 0.25
# A scan's cost grows with the trees so far, and so do the gaps between scans.
_FEWEST_ROUNDS_A_SCAN, _GAP_A_ROUND = 8, 0.25
# After a linear start a scan costs twice as much, and residuals change little. So gaps are twice as
# long, and divided by the share of the gradient that the set leaves out, which is all that the next
# set could bring. That share counts as at least this.
_LEAST_LEFT_OUT = 0.2


class WorkingSet:
    """The rows that the next trees are fitted to.

    Attributes
    ----------
    rows : this rank's rows in the set, with their present weights
    size : the most rows that the sets of all ranks hold, on average over draws
    is_drawn : whether all rows are more than that
    n_rows, n_all_rows, mean_weight : over all ranks; the mean is of all rows
    ceiling : the most that a row counts for outside the loss; see _data/row_weights.py
    """

    rows: Rows

    def __init__(self, inputs: StrategyInputs, shares: np.ndarray) -> None:
        self._all, self._device, self._shares = inputs.rows, inputs.device, shares
        self._seed, self.ceiling = inputs.params["seed"], inputs.weighing.ceiling
        of_ranks = gathered([len(self._all)])[:, 0]
        self.n_rows = self.n_all_rows = int(of_ranks.sum())
        self.size = inputs.params["working_rows"] or self.n_rows
        self.is_drawn = self.size < self.n_rows
        # Ids are positions among all ranks' rows, so draws do not depend on how rows are divided.
        self._first_id = int(of_ranks[: xgboost.collective.get_rank()].sum())
        class_rows, class_weights = summed(self._all.by_class(len(shares), self.ceiling))
        self.mean_weight = float(class_weights.sum() / self.n_rows)
        self._class_rows = np.maximum(class_rows, 1)
        self._class_weights = np.maximum(class_weights / self.mean_weight, 1e-12)
        if self.is_drawn:
            self._least_rate = _EVEN_SHARE * self.size / len(shares) / self._class_rows
            self._rarity = self._class_weights**-_RARITY_POWER
            positions, rates = self._candidates(self.size, -1)
            self._take(positions, rates)
            self._next_round = _FEWEST_ROUNDS_A_SCAN - 1
        else:
            xp = self._device.xp
            self._adopt(self._all, np.arange(len(self._all)))
            self._upweights = xp.ones(len(self.rows), "f")
            self._ids, self._next_round = xp.arange(len(self.rows)) + self._first_id, 1
            del self._all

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

    def importance(self, residuals: Any) -> Any:
        """(rows,): how much each row should count for bins and lookups."""
        weights = self.tempered_weights / np.float32(self.mean_weight)
        rarity = self.by_label(self._shares**-_RARITY_POWER)
        return weights * rarity * (residuals + np.float32(_BASE_IMPORTANCE))

    def is_due(self, round_index: int) -> bool:
        is_large = self.is_drawn or self.n_rows >= FEWEST_WORKING_ROWS
        return is_large and round_index >= self._next_round

    def shed(self, residuals: Any, mean_residual: float, round_index: int) -> Any:
        """Drop learned rows. Returns the positions of the rest, or None if too few would go."""
        self._next_round = round_index + 1 + round_index // 8
        safe = min(_SAFE_RESIDUAL, _SAFE_TIMES_THE_MEAN * mean_residual) * self.mean_weight
        least = np.maximum(_FEWEST_ROWS_A_CLASS / self._class_rows, 1 / _LARGEST_UPWEIGHT)
        floor = self._upweights * self.by_label(least)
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

    def redraw(self, scan: Scan, round_index: int) -> None:
        """Draw the set anew: candidates by their class, and from those rows by their residual."""
        positions, first_rates = self._candidates(CANDIDATES_A_ROW * self.size, round_index)
        labels, device = self._all.labels[positions], self._device
        need = scan.residuals(self._all, positions).clip(*_DRAWN_RESIDUALS)
        need *= self._all.weights[positions] / np.float32(self.mean_weight)
        need *= self._rarity.astype(np.float32)[labels] / first_rates
        floor = self._least_rate.astype(np.float32)[labels] / first_rates
        need, floor = device.xp.asarray(need), device.xp.asarray(floor)

        def rates_at(scale: float) -> Any:
            return device.xp.maximum(need * np.float32(scale), floor).clip(None, 1)

        scale = _scale_for(lambda scale: device.sum_of_rows(rates_at(scale)), self.size)
        rates = rates_at(scale)
        gap = max(_FEWEST_ROUNDS_A_SCAN, _GAP_A_ROUND * round_index)
        if self._all.deferred:
            left_out = need * (1 - rates * device.xp.asarray(first_rates))
            gap *= 2 / max(device.sum_of_rows(left_out) / device.sum_of_rows(need), _LEAST_LEFT_OUT)
        self._next_round, rates = round_index + int(gap), device.to_host(rates)
        drawn = _uniform((positions + self._first_id) ^ self._salt("redraw", round_index)) < rates
        self._take(positions[drawn], first_rates[drawn] * rates[drawn])

    def _candidates(self, n_wanted: float, round_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw from all rows by their class and weight. Returns their positions and rates."""
        rows, salt = self._all, self._salt("candidates", round_index)
        by_weight = self._rarity * self._class_weights / self._class_rows

        def total(scale: float) -> float:
            return self._class_rows @ (scale * by_weight).clip(self._least_rate).clip(None, 1)

        by_class = _scale_for(total, n_wanted) * self._rarity / self.mean_weight

        def draw(span: slice) -> tuple[np.ndarray, np.ndarray]:
            labels, positions = rows.labels[span], np.arange(span.start, span.stop)
            rates = np.maximum(by_class[labels] * rows.weights[span], self._least_rate[labels])
            rates = rates.clip(None, 1).astype(np.float32)
            is_drawn = _uniform((positions + self._first_id) ^ salt) < rates
            return positions[is_drawn], rates[is_drawn]

        positions, rates = zip(*ordered_map(draw, rows.spans(), self._device.threads), strict=True)
        return np.concatenate(positions), np.concatenate(rates)

    def _take(self, positions: np.ndarray, rates: np.ndarray) -> None:
        xp = self._device.xp
        self.n_rows = int(gathered([len(positions)]).sum())
        if not len(positions):  # XGBoost needs a row on each rank, and this one weighs nothing
            positions, rates = np.zeros(1, np.int64), np.full(1, np.inf, np.float32)
        self._ids, self._upweights = xp.asarray(positions + self._first_id), xp.asarray(1 / rates)
        weights = self._all.weights[positions] / rates
        self._adopt(self._all.take(positions, weights, self._device.threads), positions)

    def _adopt(self, rows: Rows, positions: np.ndarray) -> None:
        """Make these the set's rows. `positions` are theirs among all rows."""
        self.rows = self._device.adopt(rows)
        if linear := self._all.deferred:
            margins_of = linear.on(self._device)
            for span in self.rows.spans():
                block = MarginBlock(linear, margins_of, positions[span], self._device)
                self.rows.margins.append(block)

    def draw(self, rates: Any, purpose: str, occasion: int) -> Any:
        """Draw each of the set's rows at its rate, but never none. Returns their positions."""
        is_drawn = _uniform(self._ids ^ self._salt(purpose, occasion)) < rates
        drawn = self._device.xp.flatnonzero(is_drawn)
        return drawn if len(drawn) else rates.argmax(keepdims=True)

    def _salt(self, purpose: str, occasion: int) -> Any:
        rng = np.random.default_rng([self._seed, occasion % 2**32, *purpose.encode()])
        return rng.integers(2**62)


def _scale_for(total: Callable[[float], float], wanted: float) -> float:
    """The largest scale, to 1%, whose `total` is at most `wanted`. It is the same on all ranks."""
    low, high = -40.0, 40.0
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if total(np.exp(middle)) <= wanted else (low, middle)
    return float(np.exp(low))


def _uniform(keys: Any) -> Any:
    """A number in [0, 1) that each int64 decides, by SplitMix64's mixing. It overwrites `keys`."""
    bits = keys.view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53
