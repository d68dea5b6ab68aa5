"""Stock XGBoost: one tree per class and round."""

import zlib

import numpy as np
import xgboost

from .._data.rows import Rows
from .._planning.buffers import CELLS_AT_ONCE_ON_A_GPU
from .._trees.document import Header
from .._trees.ensembles import StockTrees
from . import two_classes
from .collective import alone
from .strategy import StrategyInputs

_IN_UNITS_OF_WEIGHT = "min_child_weight", "reg_lambda", "reg_alpha", "gamma"


class PerClass:
    def __init__(self, inputs: StrategyInputs) -> None:
        rows, params = inputs.rows, inputs.params
        header = Header(inputs.schema.feature_names, inputs.schema.feature_types)
        earlier = inputs.earlier.to_booster(header) if inputs.earlier else None
        self._is_logistic = params["objective"] == "binary:logistic"
        self._complete_margins(rows, inputs.intercept)
        # XGBoost ignores gains under 1e-6, whatever the weights. A power of two changes no digit.
        unit, ceiling = (
            2.0 ** (16 * round(np.log2(inputs.weighing.mean) / 16)),
            inputs.weighing.ceiling,
        )
        params = params | {name: params[name] / unit for name in _IN_UNITS_OF_WEIGHT}
        for_bins = rows.weights.clip(0, ceiling) / unit if inputs.is_weighted else None
        matrix = inputs.matrices.build(rows, for_bins)
        if ceiling < np.inf:  # outliers count in full in the loss
            matrix.set_weight(rows.weights / unit)
        rows.features.close()
        rows.margins.close()
        self._matrix: xgboost.DMatrix | None = matrix
        self._validation, self._intercept = inputs.validation, inputs.intercept
        self._grows_on_gpu = params["device"] == "cuda"
        if earlier and self._is_logistic:
            earlier = two_classes.as_logistic(earlier, params["base_score"])
        self._booster = inputs.new_booster(params, matrix, earlier)
        if earlier:
            alone(self._add_to_validation, 0, earlier.num_boosted_rounds())

    def _complete_margins(self, rows: Rows, intercept: np.ndarray) -> None:
        """Add the intercept, which XGBoost then leaves out. Two classes take the difference."""
        blocks = list(rows.margins)
        for block in blocks:
            block += intercept
        if self._is_logistic:
            rows.margins.close()
            for block in blocks:
                rows.margins.append(np.diff(block))

    def boost(self, round_index: int) -> None:
        assert self._matrix is not None
        self._booster.update(self._matrix, round_index)
        alone(self._add_to_validation, round_index, round_index + 1)

    def _add_to_validation(self, first_round: int, end_round: int) -> None:
        """Add these rounds from the raw values, with no matrix that all ranks must build."""
        rows = self._validation
        if not len(rows):
            return
        booster, rounds = self._booster, (first_round, end_round)
        if self._grows_on_gpu and not rows.device.is_gpu:
            booster, rounds = booster[first_round:end_round], (0, 0)
            booster.set_param("device", "cpu")
        step = CELLS_AT_ONCE_ON_A_GPU // len(self._intercept)
        for first in range(0, len(rows), step):
            for block, within, _ in rows.pieces(range(first, min(first + step, len(rows)))):
                margins = rows.values[block][within]
                moving = margins[:, 1] if self._is_logistic else margins
                moving[:] = booster.inplace_predict(
                    rows.features[block][within],
                    iteration_range=rounds,
                    predict_type="margin",
                    base_margin=rows.device.xp.ascontiguousarray(moving),
                    validate_features=False,
                )

    def digest(self) -> tuple[int, float]:
        return zlib.crc32(self._booster[self._booster.num_boosted_rounds() - 1].save_raw()), 0.0

    def export(self, n_rounds: int) -> StockTrees:
        booster = self._on_cpu(n_rounds)
        if self._is_logistic:
            booster = two_classes.as_softprob(booster, self._intercept)
        return StockTrees(booster)

    def _on_cpu(self, n_rounds: int) -> xgboost.Booster:
        booster = self._booster[:n_rounds]
        booster.set_param("device", "cpu")
        return booster

    def release(self) -> None:
        # A slice has the trees and none of the training buffers.
        self._booster, self._matrix = self._on_cpu(self._booster.num_boosted_rounds()), None
