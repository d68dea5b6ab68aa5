"""Each round's learning rate and regularisation."""

from typing import Any, NamedTuple

from .parts import Parts

# `reg_lambda` follows this power of the residual, down to here. Further would only make p
# overconfident.
_POWER, _SMALLEST_RESIDUAL = 0.7, 1e-4


class Step(NamedTuple):
    """`reg_lambda` and `reg_alpha` are in rows of mean weight."""

    learning_rate: float
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float


class Schedule:
    def __init__(self, params: dict[str, Any], mean_weight: float, parts: Parts) -> None:
        self._params, self._mean_weight, self._parts = params, mean_weight, parts

    def step(self, mean_residual: float, is_lookup: bool) -> Step:
        params, rate = self._params, self._params["learning_rate"]
        reg_lambda = max(params["reg_lambda"] / self._mean_weight, 1e-9)
        if self._parts.adaptive_lambda:
            # The key is in saved checkpoints. Its "error" is the mean residual.
            residual = max(mean_residual, _SMALLEST_RESIDUAL)
            reg_lambda = min(reg_lambda, params["lambda_per_error"] * residual**_POWER)
        if is_lookup:  # bolder, since its splits were not fitted to the rows' noise
            rate, reg_lambda = 1.5 * rate, 0.4 * reg_lambda
        reg_alpha = params["reg_alpha"] / self._mean_weight
        return Step(rate, reg_lambda, reg_alpha, params["max_delta_step"])
