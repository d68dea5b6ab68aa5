"""The values of a shared tree's leaves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._trees.document import Splits
from ..place import Place

# Keeps exp(value) times the smallest odds clear of float32's limits.
_LARGEST_VALUE = 15.0
# Each round closes a fifth of the gap from `first_learning_rate` to `learning_rate`.
_RATE_DECAY = 0.8
# Smoothing follows the error down to here. Further would only make probabilities overconfident.
_SMALLEST_ERROR = 1e-4
# Between these shares of rows that stay wrong, smoothing rises from nothing to `noisy_lambda`.
_NOISY = (0.25, 0.6)


@dataclass(frozen=True)
class Step:
    rate: float
    # In rows of mean weight.
    smoothing: float

    @classmethod
    def of(
        cls,
        params: dict[str, Any],
        round_index: int,
        error: float,
        noise: float,
        mean_weight: float,
    ) -> "Step":
        """By default the rate falls. Smoothing falls with the error, and rises with noise."""
        rate = params["learning_rate"]
        rate += (params.get("first_learning_rate", rate) - rate) * _RATE_DECAY**round_index
        smoothing = max(params["reg_lambda"] / mean_weight, 1e-9)
        if "lambda_per_error" in params:
            error = max(error, _SMALLEST_ERROR)
            smoothing = min(smoothing, params["lambda_per_error"] * error * (1 + 6 * error))
            noisiness = float(np.interp(noise, _NOISY, (0, 1)))
            smoothing = max(smoothing, params["noisy_lambda"] * noisiness**2)
        return cls(rate, smoothing)

    def for_lookup(self) -> "Step":
        """Bolder, since its splits were not fitted to the rows' noise."""
        return Step(1.5 * self.rate, 0.4 * self.smoothing)


def leaf_values(
    sums: Any, splits: Splits, params: dict[str, Any], step: Step, mean_weight: float, place: Place
) -> Any:
    """The log ratio of the probability that a class's rows lack to what other rows claim of it.

    Their difference is the gradient. Near the optimum this is Newton's step; far from it, where a
    rare class has almost no Hessian and Newton's step explodes, it grows only as a logarithm.
    `sums` counts in rows of mean weight.
    """
    xp, lacking, claimed = place.xp, sums[0], sums[1]
    if alpha := params["reg_alpha"] / mean_weight:
        shrunk = (lacking - claimed).clip(-alpha, alpha)
        lacking, claimed = lacking - xp.maximum(shrunk, 0), claimed + xp.minimum(shrunk, 0)
    tree = splits.nodes["left_children"], splits.leaf_of_node
    logs = xp.log(place.kernels.smoothed_ratios(lacking, claimed, *tree, step.smoothing))
    limit = min(params["max_delta_step"] or np.inf, _LARGEST_VALUE / step.rate)
    return xp.asarray(logs.clip(-limit, limit) * np.float32(step.rate), np.float32)
