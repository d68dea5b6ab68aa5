"""One tree a round for all classes. XGBoost finds its splits, and we fit its leaves.

The splits come from a random projection of the gradient, as in SketchBoost (Iosipoi and
Vakhrushev, NeurIPS 2022). A round visits rows x classes once, and that visit applies the last
tree's values. So a tree's splits come from a gradient that is one tree old, and its values do not.
"""

from typing import Any

import numpy as np
import xgboost

from ..._trees import document
from ..place import PlacedRows, locator_for
from ..strategy import Materials
from . import row_sampling
from .grower import Grower
from .leaves import Step, leaf_values
from .lookups import Lookups

# How strongly the projection favours classes with little error left, which are the rare ones.
_WHITENING = 0.35
# Bins and lookups go where rows are still wrong, and to rare classes.
_ERROR_OF_ANY_ROW, _RARITY_POWER = 0.01, 0.5
# A row that has been learned counts for the splits as if it had this share of the mean error.
_LEAST_CURVATURE = 0.3


def draw_direction(
    seed: int, round_index: int, errors: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The same on every rank, and in a resumed fit."""
    signs = np.random.default_rng([seed, round_index]).choice([-1.0, 1.0], len(errors))
    signs[:2] = signs[:2] if np.ptp(signs) else (1, -1)  # equal signs would hide every gradient
    direction = signs * (errors + 10) ** -_WHITENING
    return np.asarray(direction / np.sqrt(shares @ direction**2), np.float32)


class Shared:
    def __init__(self, materials: Materials) -> None:
        self._params, self._schema = materials.params, materials.schema
        self._intercept, self._validation = materials.intercept, materials.validation
        self._shares = np.exp(materials.intercept.astype(np.float64))
        self._trees: list[dict[str, Any]] = []

        place = self._place = materials.place
        rows, xp = place.adopt(materials.rows), place.xp
        self._sample = row_sampling.Sample(rows, place, len(self._shares), self._params["seed"])
        self._grower = Grower(materials, self._sample)
        self._lookups = Lookups(self._schema, self._params.get("lookup_leaves", 0))
        self._rows = PlacedRows(rows, place, self._shares, materials.budget)
        # Per class, the probability that its rows lack, counted in rows of mean weight.
        self._class_errors = self._shares * (1 - self._shares) * self._sample.n_rows_at_first
        # The share of rows outside their leaf's commonest class, in the first tree. Until the error
        # has fallen below it, it is the better measure of noise.
        self._first_misses = 1.0

        self._errors = self._of_rows(1 - self._shares)
        self._sketch = self._sketch_at_start(0)
        self._scales = xp.ones(len(rows), np.float32)
        # The last tree's values, as factors, and its leaves. The next pass applies them.
        self._factors = xp.ones((1, len(self._shares)), np.float32)
        self._last_leaves = xp.zeros(len(rows), np.int32)
        self._grower.rebin(self._importance())
        # Replaying reaches the very state that training had, so a resumed fit gives the same model.
        for tree in (
            document.tree_documents(materials.earlier.save_raw()) if materials.earlier else ()
        ):
            splits = document.Splits.from_document(tree)
            self._add_tree(splits, xp.asarray(tree["leaf_weights"].reshape(splits.n_leaves, -1)))

    def boost(self, round_index: int) -> None:
        mean_weight, error = self._sample.mean_weight, self._error
        # XGBoost ignores gains under 1e-6, so Hessians and squared gradients are kept near 1.
        weights = self._rows.weights / np.float32(mean_weight)
        gradient = self._sketch * weights * np.float32(error**-0.5)
        # As in Newton's method, a row's curvature is about its error.
        hessian = weights * (self._errors / np.float32(error) + np.float32(_LEAST_CURVATURE))
        hessian /= np.float32(1 + _LEAST_CURVATURE)
        if self._lookups.is_due:
            splits = self._lookups.grow(self._rows, self._importance(), gradient, hessian)
        else:
            splits = self._grower.grow(round_index, gradient, hessian, error)
        # Back in one unit for all trees, since feature importances add them up.
        splits.nodes["loss_changes"] *= np.float32(error)
        self._add_tree(splits)

    @property
    def _error(self) -> float:
        """The mean probability that rows lack for their own class."""
        return max(float(self._class_errors.sum()) / self._sample.n_rows_at_first, 1e-9)

    def _direction(self, round_index: int) -> np.ndarray:
        return draw_direction(self._params["seed"], round_index, self._class_errors, self._shares)

    def _add_tree(self, splits: document.Splits, values: Any = None) -> None:
        place, validation, round_index = self._place, self._validation, len(self._trees)
        if is_lookup := self._lookups.is_due:
            self._lookups.spend()
        else:
            self._lookups.earn(splits)
            self._grower.learn_from(splits, self._error)
        locator = locator_for(splits, place, self._schema.is_sparse)
        self._rows.locate(locator)
        visit = self._advance if round_index or place.device == "cuda" else self._start
        sums = place.summed(visit(splits.n_leaves)) / self._sample.mean_weight
        self._last_leaves, self._rows.leaves = self._rows.leaves, self._last_leaves
        self._class_errors = place.to_host(sums[0].sum(axis=0))
        if not round_index:
            own = place.to_host(sums[0]) / np.maximum(1 - self._shares, 1e-12)
            self._first_misses = 1 - own.max(axis=1).sum() / own.sum()
        if values is None:
            params, mean_weight, error = self._params, self._sample.mean_weight, self._error
            step = Step.of(params, round_index, error, min(error, self._first_misses), mean_weight)
            step = step.for_lookup() if is_lookup else step
            values = leaf_values(sums, splits, params, step, mean_weight, place)
        self._trees.append(splits.to_document(place.to_host(values)))
        self._factors = place.xp.exp(values)
        validation.locate(locator)
        validation.each(
            lambda margins, own: place.kernels.add_leaf_values(
                margins, validation.leaves[own], values
            )
        )
        if self._params["subsample"] == "auto" and self._sample.is_due(round_index):
            self._thin(round_index)

    def _advance(self, n_leaves: int) -> Any:
        """Apply the last tree, sum the errors in this one's leaves, and sketch for the next."""
        rows = self._rows
        direction = rows.place.xp.asarray(self._direction(len(self._trees) + 1))
        given = self._last_leaves, rows.leaves, rows.labels, rows.weights
        per_row = *given, self._scales, self._errors, self._sketch

        def advance(odds: Any, own: slice, sums: Any) -> None:
            arrays = (array[own] for array in per_row)
            rows.place.kernels.advance(odds, *arrays, self._factors, direction, sums)

        return rows.total(advance, (2, n_leaves, len(self._shares)))

    def _start(self, n_leaves: int) -> np.ndarray:
        """`_advance` for the first tree, on the host. All rows are alike, so none is visited."""
        rows, n_classes = self._sample.rows, len(self._shares)
        cells = self._rows.leaves * np.int64(n_classes) + rows.labels
        own = np.bincount(cells, rows.weights, n_leaves * n_classes).reshape(n_leaves, n_classes)
        self._sketch = self._sketch_at_start(1)
        others = np.maximum(own.sum(axis=1, keepdims=True) - own, 0)
        return np.stack([own * (1 - self._shares), others * self._shares])

    def _sketch_at_start(self, round_index: int) -> Any:
        direction = self._direction(round_index)
        return self._of_rows(np.float32(self._shares @ direction) - direction)

    def _of_rows(self, of_classes: np.ndarray) -> Any:
        """For each row, the entry of its own class."""
        return self._place.xp.asarray(of_classes, np.float32)[self._rows.labels]

    def _thin(self, round_index: int) -> None:
        kept = self._sample.thin(self._errors, self._error, round_index)
        if kept is None:
            return
        self._rows.keep(kept, self._sample.rows)
        per_row = self._last_leaves, self._scales, self._errors, self._sketch
        self._last_leaves, self._scales, self._errors, self._sketch = (a[kept] for a in per_row)
        self._grower.rebin(self._importance())

    def _importance(self) -> Any:
        rarity = self._of_rows(self._shares**-_RARITY_POWER)
        weights = self._rows.weights / np.float32(self._sample.mean_weight)
        return weights * rarity * (self._errors + np.float32(_ERROR_OF_ANY_ROW))

    def digest(self) -> tuple[int, float]:
        tree = self._trees[-1]
        size = np.abs(tree["leaf_weights"]).mean(dtype=float)
        return document.Splits.from_document(tree).checksum, float(size)

    def export(self, n_rounds: int) -> xgboost.Booster:
        model = document.assemble(self._trees[:n_rounds], self._intercept, self._schema.n_features)
        return xgboost.Booster(model_file=model)

    def release(self) -> None:
        self._rows.close()
        del self._rows, self._grower, self._sample
        del self._last_leaves, self._scales, self._errors, self._sketch
