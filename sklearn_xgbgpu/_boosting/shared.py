"""One tree a round for all classes. XGBoost finds its splits, and we fit its leaves.

The splits come from a random projection of the gradient, as in SketchBoost (Iosipoi and
Vakhrushev, NeurIPS 2022).
"""

from typing import Any

import numpy as np
import xgboost

from . import trees
from .collective import summed
from .place import Locator, PlacedRows, locator_for
from .strategy import Materials

# Keeps exp(value) times the smallest odds clear of float32's limits.
_LARGEST_LEAF_VALUE = 15.0
# How strongly the projection favours classes with little error left, which are the rare ones.
_WHITENING = 0.35
_LEAF_PARAMS = ("learning_rate", "reg_lambda", "reg_alpha", "max_delta_step")


def leaf_values(sums: np.ndarray, params: dict[str, Any]) -> np.ndarray:
    """The log ratio of the probability that a class's rows lack to what other rows claim of it.

    Their difference is the gradient. Near the optimum this is Newton's step; far from it, where a
    rare class has almost no Hessian and Newton's step explodes, it grows only as a logarithm.
    """
    lacking, claimed = np.maximum(sums, 0)
    if alpha := params["reg_alpha"]:
        shrunk = np.clip(lacking - claimed, -alpha, alpha)
        lacking, claimed = lacking - np.maximum(shrunk, 0), claimed + np.minimum(shrunk, 0)
    smoothing = max(params["reg_lambda"], 1e-12)
    step = np.log(((lacking + smoothing) / (claimed + smoothing)).astype(np.float32))
    limit = params["max_delta_step"] or np.inf
    values = params["learning_rate"] * step.clip(-limit, limit)
    return np.asarray(values.clip(-_LARGEST_LEAF_VALUE, _LARGEST_LEAF_VALUE), np.float32)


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
        self._intercept = materials.intercept
        self._shares = np.exp(materials.intercept.astype(np.float64))
        self._matrix, self._validation = materials.matrix, materials.validation
        self._rows = PlacedRows(materials.rows, materials.place, self._shares, materials.budget)
        self._trees: list[dict[str, Any]] = []

        split_params = {k: v for k, v in self._params.items() if k not in _LEAF_PARAMS}
        total_weight, n_rows = summed(
            np.array([materials.rows.weights.sum(dtype=np.float64), len(self._rows)])
        )
        self._mean_weight = total_weight / n_rows
        # XGBoost ignores gains under 1e-6, so it is given weights that average 1.
        self._hessian = self._rows.weights / np.float32(self._mean_weight)
        rescaled = {k: split_params[k] / self._mean_weight for k in ("min_child_weight", "gamma")}
        self._grower = materials.new_booster(split_params | rescaled | {"base_score": 0})

        xp = materials.place.xp
        self._scales = xp.ones(len(self._rows), np.float32)
        self._sketch = xp.empty(len(self._rows), np.float32)
        self._advance(np.zeros((1, len(self._shares)), np.float32), self._shares * total_weight)
        if materials.earlier:
            self._replay(trees.tree_documents(materials.earlier.save_raw()))

    def boost(self, round_index: int) -> None:
        weights = self._hessian
        n_grown = self._grower.num_boosted_rounds()
        self._grower.set_param("seed", (self._params["seed"] + round_index * 7919) % 2**31)
        self._grower.boost(self._matrix, n_grown, grad=self._sketch * weights, hess=weights)
        [grown] = trees.tree_documents(self._grower[n_grown:].save_raw())
        splits = trees.Splits.from_document(grown)
        locator = self._locate(splits)
        sums = self._sum_by_leaf(splits.n_leaves)
        self._add_tree(splits, locator, leaf_values(sums, self._params), sums[0].sum(axis=0))

    def _replay(self, documents: list[dict[str, Any]]) -> None:
        """Reach the very state that training had, so that a resumed fit gives the same model."""
        errors = np.zeros(len(self._shares))
        for document in documents:
            splits = trees.Splits.from_document(document)
            locator = self._locate(splits)
            if document is documents[-1]:
                errors = self._sum_by_leaf(splits.n_leaves)[0].sum(axis=0)
            values = document["leaf_weights"].reshape(splits.n_leaves, -1)
            self._add_tree(splits, locator, values, errors)

    def _locate(self, splits: trees.Splits) -> Locator:
        locator = locator_for(splits, self._rows.place, self._schema.is_sparse)
        self._rows.locate(locator)
        return locator

    def _sum_by_leaf(self, n_leaves: int) -> np.ndarray:
        rows = self._rows

        def add(odds: Any, own: slice, sums: Any) -> None:
            rows.place.kernels.sum_by_leaf(
                odds, self._scales[own], rows.leaves[own], rows.labels[own], rows.weights[own], sums
            )

        return summed(rows.total(add, (2, n_leaves, len(self._shares))))

    def _add_tree(
        self, splits: trees.Splits, locator: Locator, values: np.ndarray, errors: np.ndarray
    ) -> None:
        self._trees.append(splits.to_document(values))
        self._advance(values, errors)
        validation, place = self._validation, self._validation.place
        placed = place.xp.asarray(values)
        validation.locate(locator)
        validation.each(
            lambda margins, own: place.kernels.add_leaf_values(
                margins, validation.leaves[own], placed
            )
        )

    def _advance(self, values: np.ndarray, errors: np.ndarray) -> None:
        """Apply leaf values to the training rows, and sketch the next round's gradient."""
        rows, xp = self._rows, self._rows.place.xp
        errors = np.maximum(errors, 0) / self._mean_weight
        direction = draw_direction(self._params["seed"], len(self._trees), errors, self._shares)
        constants = xp.asarray(np.exp(values)), xp.asarray(direction)

        def rescale(odds: Any, own: slice) -> None:
            per_row = self._scales, rows.leaves, rows.labels, self._sketch
            rows.place.kernels.rescale_and_sketch(odds, *(a[own] for a in per_row), *constants)

        rows.each(rescale)

    def export(self, n_rounds: int) -> xgboost.Booster:
        model = trees.assemble(self._trees[:n_rounds], self._intercept, self._schema.n_features)
        return xgboost.Booster(model_file=model)

    def release(self) -> None:
        self._rows.close()
        del self._rows, self._grower, self._matrix, self._scales, self._sketch, self._hessian
