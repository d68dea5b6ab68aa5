"""The training rows' class probabilities p, and the gradients that follow from them.

A row's gradient is p - onehot(label). Its *residual* is 1 - p[label].
"""

from typing import Any

import numpy as np

from ..._kernels.cpu import packed
from ..rows_by_class import LeafFinder, RowsByClass, Start
from ..strategy import StrategyInputs
from .leaves import GradientSums
from .scan import Scan
from .working_set import WorkingSet

# A row that has been learned counts for the splits as if it had this share of the mean residual.
_LEAST_HESSIAN = 0.3
# Sums of up to 2^29 units then fit in a float64.
_STEPS_A_UNIT = 2**24


class Probabilities:
    """p is `rows.values * normalisers`, but for the last tree, which the next pass applies.

    Attributes
    ----------
    rows : those of the working set, with their unnormalised p, packed, as `values`
    residuals : (rows,), as of the last pass
    mean_residual : over all rows of all ranks, by weight
    """

    def __init__(self, inputs: StrategyInputs, working: WorkingSet, shares: np.ndarray) -> None:
        """Start from the linear start's margins, or else from the classes' `shares`."""
        self._device, self._seed = inputs.device, inputs.params["seed"]
        self._set, self._shares = working, shares
        self._intercept, self._budget = self._device.xp.asarray(inputs.intercept), inputs.budget
        self._is_from_shares = not working.rows.margins
        if not self._is_from_shares:
            self._begin(self._from_margins)
            self._normalise(round_index=-1)
        else:  # all rows have the same p, so no pass is needed
            first = self._device.xp.asarray(packed(shares.astype(np.float32)))
            self._begin(lambda *_: first)
            self._sketch_shares(0)
            self.mean_residual = max(float(shares @ (1 - shares)), 1e-9)

    def _from_margins(self, _: Any, linear_margins: Any) -> Any:
        margins = linear_margins + self._intercept
        margins -= margins.max(axis=1, keepdims=True)
        return packed(np.exp(margins, out=margins))

    def start_again(self, scan: Scan, round_index: int) -> None:
        """Work out p for a set that has been drawn anew after this round."""

        def after_all_trees(features: Any, margins: Any) -> Any:
            start = None if margins is None else margins + self._intercept
            return packed(scan.probabilities(features, start))

        self._begin(after_all_trees)
        self._normalise(round_index)

    def _begin(self, start: Start) -> None:
        device, rows, n_classes = self._device, self._set.rows, len(self._shares)
        self.rows = RowsByClass(rows, device, start, n_classes, np.uint16, self._budget)
        self.residuals = self._set.by_label(1 - self._shares)
        self._normalisers = device.xp.ones(len(rows), np.float32)
        self._sketch = device.xp.zeros(len(rows), np.float32)
        self._previous_factors = device.xp.ones((1, n_classes), np.float32)
        self._previous_leaves = device.xp.zeros(len(rows), np.int32)

    def _normalise(self, round_index: int) -> None:
        """Make a pass with one leaf, for the normalisers, the residuals and the next sketch."""
        self.update_and_sum(lambda features, leaves: None, 1, round_index)

    def sketched_gradients(self) -> tuple[Any, Any]:
        """Each row's projected gradient and its Hessian, for XGBoost to find splits on.

        XGBoost may ignore gains under 1e-6, so Hessians and squared gradients are kept near 1.
        Both lie on a grid, which makes XGBoost's sums exact. It takes a rounding error in them
        for missing values, and then searches every feature twice.
        """
        per_weight = _STEPS_A_UNIT / self._set.mean_weight
        gradient = self._sketch * np.float32(self.mean_residual**-0.5)
        hessian = self.residuals * np.float32(1 / self.mean_residual / (1 + _LEAST_HESSIAN))
        hessian += np.float32(_LEAST_HESSIAN / (1 + _LEAST_HESSIAN))
        steps = self.rows.weights * np.float32(per_weight)
        for values in (gradient, hessian):
            values *= steps
            np.rint(values, out=values)
            values *= np.float32(1 / _STEPS_A_UNIT)
        return gradient, hessian

    def update_and_sum(
        self, find_leaves: LeafFinder, n_leaves: int, round_index: int
    ) -> GradientSums:
        """The round's one pass: apply the previous tree, sum in this one, sketch for the next."""
        rows, device = self.rows, self._device
        projection = device.xp.asarray(self._projection(round_index + 1))

        def visit(features: Any, exp_margins: Any, span: slice, sums: Any) -> None:
            find_leaves(features, rows.leaves[span])
            device.kernels.update_and_sum(
                exp_margins,
                previous_leaves=self._previous_leaves[span],
                leaves=rows.leaves[span],
                labels=rows.labels[span],
                weights=rows.weights[span],
                normalisers=self._normalisers[span],
                residuals=self.residuals[span],
                sketch=self._sketch[span],
                factors=self._previous_factors,
                projection=projection,
                sums=sums,
            )

        if round_index == 0 and self._is_from_shares and not device.is_gpu:
            rows.find_leaves(find_leaves)
            sums = self._first_sums(n_leaves)
        else:
            sums = rows.total(visit, (2, n_leaves, len(self._shares)))
        sums = device.summed(sums)
        sums *= 1 / self._set.mean_weight
        self._previous_leaves, rows.leaves = rows.leaves, self._previous_leaves
        self.mean_residual = max(self._total_residual(sums[0]) / self._set.n_all_rows, 1e-9)
        return GradientSums(negative=sums[0], positive=sums[1])

    def _first_sums(self, n_leaves: int) -> np.ndarray:
        """Give what the pass would while p is still `shares`, without visiting rows x classes."""
        rows, n_classes = self.rows, len(self._shares)
        cells = rows.leaves * np.int64(n_classes) + rows.labels
        own = np.bincount(cells, rows.weights, n_leaves * n_classes).reshape(n_leaves, n_classes)
        self._sketch_shares(1)
        others = np.maximum(own.sum(axis=1, keepdims=True) - own, 0)
        return np.stack([own * (1 - self._shares), others * self._shares])

    def _sketch_shares(self, round_index: int) -> None:
        projection = self._projection(round_index)
        self._sketch = self._set.by_label(np.float32(self._shares @ projection) - projection)

    def apply_later(self, values: np.ndarray) -> None:
        """Keep the last tree's leaves x classes, for the next pass to apply."""
        self._previous_factors = self._device.xp.asarray(np.exp(values))

    def keep(self, kept: Any) -> None:
        """Follow the set, which has kept the rows at these positions."""
        self.rows.keep(kept, self._set.rows)
        self._previous_leaves, self._sketch = self._previous_leaves[kept], self._sketch[kept]
        self._normalisers, self.residuals = self._normalisers[kept], self.residuals[kept]

    def _total_residual(self, negative: Any) -> float:
        """Add up the residuals, in rows of mean weight and with outliers at the ceiling."""
        working, device = self._set, self._device
        if working.ceiling == np.inf:
            return float(device.to_host(negative.sum()))
        return device.sum_of_rows(self.residuals * working.tempered_weights) / working.mean_weight

    def _projection(self, round_index: int) -> np.ndarray:
        """Draw the round's number for each class. All differ, or a tree could not part two."""
        values = np.linspace(-1, 1, len(self._shares), dtype=np.float32)
        return np.random.default_rng([self._seed, round_index]).permutation(values / values.std())
