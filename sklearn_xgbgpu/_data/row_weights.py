"""The rows' weights as a whole: their mean, the classes' factors, and which rows are outliers.

A row's weight counts in full in the loss. But the start, the bins and the regularisation hold for
all rows, so there an outlier counts only up to a ceiling.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import warn

from .classes import class_totals, class_weights, codes_of
from .profile import HEAVIEST_ROWS, Profile

# An outlier weighs more than this many times the mean of the bulk, and this share of its total.
_TIMES_THE_MEAN, _SHARE_OF_THE_TOTAL = 100, 0.25
# The ceiling is this many times that mean, or the heaviest row that is no outlier.
_LOWEST_CEILING = 10


@dataclass(frozen=True)
class Weighing:
    """How the rows count. A ceiling is infinite where there is no outlier.

    Attributes
    ----------
    class_ceilings : (classes,), of the sample weights within each class
    ceiling : of all rows' sample weights times `class_weights`
    mean : of the same, with outliers at the ceiling
    """

    class_weights: np.ndarray
    class_ceilings: np.ndarray
    ceiling: float
    mean: float


def weigh(profile: Profile, classes: pa.Array, class_weight: Any) -> Weighing:
    codes, weights, rows = _groups(profile, classes)
    ceilings = np.full(len(classes), np.inf, np.float32)
    for code in np.unique(codes[: -len(classes)]):
        ceilings[code] = _ceiling(weights[codes == code], rows[codes == code])
    # Or "balanced" would leave nothing for the other rows of an outlier's class.
    tempered = np.minimum(weights, ceilings[codes])
    factors = class_weights(class_weight, classes, np.bincount(codes, rows * tempered))

    weights, tempered = weights * factors[codes], tempered * factors[codes]
    ceiling = _ceiling(weights, rows)
    if class_weight == "balanced":  # a class of one row is meant to weigh as much as any other
        ceiling = float(tempered[rows > 0].max()) if np.isfinite(ceilings).any() else np.inf
    mean = float(rows @ np.minimum(weights, ceiling)) / int(rows.sum())
    return Weighing(class_weights=factors, class_ceilings=ceilings, ceiling=ceiling, mean=mean)


def warn_of_outliers(validation: Profile, labels: pa.Array, what: str) -> None:
    """Warn of a row that outweighs the rest. It keeps its weight, so that scores are exact."""
    _, weights, rows = _groups(validation, labels)
    if weights[0] > max(_ceiling(weights, rows), weights @ rows / 2):
        warn(
            f"One row has more of {what} than all the others together, so it may decide "
            "the scores and the best round. Lower its weight if that is not meant."
        )


def _groups(profile: Profile, classes: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return class codes, mean weights and rows: of each heaviest row, then each class's rest."""
    class_rows, totals = class_totals(profile.blocks, classes)
    found = [each.heaviest for each in profile.blocks if each.heaviest]
    codes = np.concatenate([np.zeros(0, int), *(codes_of(own, classes) for own, _ in found)])
    weights = np.concatenate([[], *(own for _, own in found)])
    top = np.argsort(-weights)[:HEAVIEST_ROWS]
    # Which of the rows that tie for last are here depends on the partitions, so none stays.
    top = top[weights[top] > (weights[top[-1]] if len(top) == HEAVIEST_ROWS else 0)]
    most = np.sort(weights)[-len(top) - 1] if len(weights) > len(top) else np.inf
    codes, weights = codes[top], weights[top]
    rows = class_rows - np.bincount(codes, minlength=len(classes))
    rest = (totals - np.bincount(codes, weights, len(classes))) / np.maximum(rows, 1)
    return (
        np.r_[codes, np.arange(len(classes))],
        np.r_[weights, rest.clip(0, most)],  # beside a huge weight, the difference is rounding
        np.r_[np.ones(len(codes), int), rows],
    )


def _ceiling(weights: np.ndarray, rows: np.ndarray) -> float:
    """Find the ceiling. The bulk is the rows with weight, less the heaviest quarter, up to 64."""
    order = [index for index in np.argsort(-weights) if weights[index] and rows[index]]
    weights, rows = weights[order], rows[order]
    in_bulk = rows.cumsum() > (min(rows.sum(), HEAVIEST_ROWS) + 2) // 4
    if not in_bulk.any():
        return np.inf
    total = weights[in_bulk] @ rows[in_bulk]
    mean = total / rows[in_bulk].sum()
    is_outlier = ~in_bulk & (weights > max(_TIMES_THE_MEAN * mean, _SHARE_OF_THE_TOTAL * total))
    if not is_outlier.any():
        return np.inf
    return float(max(_LOWEST_CEILING * mean, weights[~is_outlier][0]))
