"""The rows' weights in a form that stock XGBoost can learn from, however extreme they are."""

from typing import Any

import numpy as np
import xgboost

from .._data.weighing import Weighing

_IN_UNITS_OF_WEIGHT = ("min_child_weight", "reg_lambda", "reg_alpha", "gamma")
# In the first round, the heaviest row weighs at most this many times all the rows' total.
_FIRST_LEAD = 10


class StockWeights:
    """`params` are those that must follow the weights into their unit."""

    def __init__(self, weights: np.ndarray, weighing: Weighing, params: dict[str, Any]) -> None:
        self._weights, self._weighing, self._rate = weights, weighing, params["learning_rate"]
        # XGBoost ignores gains under 1e-6, whatever the weights. A power of two changes no digit.
        self._unit = 2.0 ** (16 * round(np.log2(weighing.mean) / 16))
        self.params = {name: params[name] / self._unit for name in _IN_UNITS_OF_WEIGHT}
        self._are_final = weighing.ceiling == np.inf

    def for_bins(self) -> np.ndarray:
        return np.asarray(self._weights.clip(0, self._weighing.ceiling) / self._unit)

    def set_for_round(self, matrix: xgboost.DMatrix, round_index: int) -> None:
        """Outliers keep their ratios, and grow to their full weight as fast as they are learned.

        Until then, no one split gains anything for the rows that lie between two of them.
        """
        if self._are_final:
            return
        total, heaviest = self._weighing.total, self._weighing.heaviest
        log_share = min(0, np.log(_FIRST_LEAD * total / heaviest) + self._rate * round_index)
        weights = np.maximum(self._weights.clip(0, total), self._weights * float(np.exp(log_share)))
        matrix.set_weight(weights / self._unit)
        self._are_final = log_share == 0
