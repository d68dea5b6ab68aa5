"""Each round's learning rate and regularisation."""

from typing import Any, NamedTuple

import numpy as np

from .parts import Parts

# Each round closes a fifth of the gap from `first_learning_rate` to `learning_rate`.
_RATE_DECAY = 0.8
# `reg_lambda` follows the residual down to here. Further would only make p overconfident.
_SMALLEST_RESIDUAL = 1e-4
# And it rises faster than the residual does, by this much.
_BEND = 6
# Between these shares of rows that stay wrong, `reg_lambda` rises from nothing to `noisy_lambda`.
_NOISY = (0.25, 0.6)


class Step(NamedTuple):
    """`reg_lambda` and `reg_alpha` are in rows of mean weight."""

    learning_rate: float
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float


class Schedule:
    def __init__(self, params: dict[str, Any], mean_weight: float, parts: Parts) -> None:
        self._params, self._mean_weight, self._parts = params, mean_weight, parts
        self._first_error_rate = 1.0

    def measure_noise(self, weight_by_leaf: np.ndarray) -> None:
        """From the first tree's leaves x classes: the share of rows outside their leaf's majority.

        Until the mean residual has fallen below that share, it is the better measure of noise.
        """
        self._first_error_rate = 1 - weight_by_leaf.max(axis=1).sum() / weight_by_leaf.sum()

    def step(self, round_index: int, mean_residual: float, is_lookup: bool) -> Step:
        params, rate = self._params, self._params["learning_rate"]
        if self._parts.rate_decay:
            rate += (params["first_learning_rate"] - rate) * _RATE_DECAY**round_index
        reg_lambda = max(params["reg_lambda"] / self._mean_weight, 1e-9)
        if self._parts.adaptive_lambda:
            # The key is in saved checkpoints. Its "error" is the mean residual.
            residual = max(mean_residual, _SMALLEST_RESIDUAL)
            reg_lambda = min(
                reg_lambda, params["lambda_per_error"] * residual * (1 + _BEND * residual)
            )
            noise = float(np.interp(min(mean_residual, self._first_error_rate), _NOISY, (0, 1)))
            reg_lambda = max(reg_lambda, params["noisy_lambda"] * noise**2)
        if is_lookup:  # bolder, since its splits were not fitted to the rows' noise
            rate, reg_lambda = 1.5 * rate, 0.4 * reg_lambda
        reg_alpha = params["reg_alpha"] / self._mean_weight
        return Step(rate, reg_lambda, reg_alpha, params["max_delta_step"])
