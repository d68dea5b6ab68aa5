"""What a model remembers of its fit, and the JSON for it in the model file."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from .._data.schema import labels_from_json, labels_to_json
from .._planning.memory import MemoryPlan


@dataclass(frozen=True)
class FitRecord:
    """Most of these become the estimator's fitted attributes.

    Attributes
    ----------
    report_labels : of the rows of `class_report`: the classes, then those only validation had
    arguments : the estimator's, from `saved_arguments.to_json`
    intercept : (classes,), the log class shares, without the prior correction or the factor
    calibration_factor : what the leaves, `base_score` and linear weights were multiplied by
    class_weights : (classes,), the factors of `class_weight`, or empty
    is_split_at_random : whether the fit held rows out itself, and with no regard to time
    usual : by column, what `drift.Watch` compares later rows with
    """

    backend: str
    rows_per_worker: list[int]
    memory_plan: MemoryPlan
    report_labels: pa.Array
    arguments: dict[str, Any]
    strategy: str
    device: str
    params: dict[str, Any]
    intercept: np.ndarray
    prior_correction: float
    best_score: float | None
    history: list[dict[str, float]]
    class_report: list[dict[str, float]]
    calibration_factor: float | None = None
    is_split_at_random: bool = False
    fingerprint: str = ""
    class_weights: list[float] = field(default_factory=list)
    usual: list[dict[str, float]] = field(default_factory=list)

    @property
    def weight_margins(self) -> np.ndarray:
        """Give what the class weights have added to each class's margin, before calibration."""
        weights = np.array(self.class_weights or np.ones(len(self.intercept)), float)
        return np.log(np.where(weights > 0, weights, 1))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {name: to(getattr(self, name)) for name, (to, _) in _CODECS.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "FitRecord":
        return cls(**stored | {name: back(stored[name]) for name, (_, back) in _CODECS.items()})


def records_to_json(records: list[dict[str, float]]) -> list[dict[str, float | None]]:
    """Write None for NaN and infinity, which JSON lacks."""
    return [{k: v if math.isfinite(v) else None for k, v in record.items()} for record in records]


def records_from_json(records: list[dict[str, float | None]]) -> list[dict[str, float]]:
    return [{k: math.nan if v is None else v for k, v in record.items()} for record in records]


_CODECS: dict[str, tuple[Any, Any]] = {
    "memory_plan": (asdict, lambda stored: MemoryPlan(**stored)),
    "report_labels": (labels_to_json, labels_from_json),
    "intercept": (np.ndarray.tolist, lambda stored: np.array(stored, np.float32)),
    **dict.fromkeys(("history", "class_report", "usual"), (records_to_json, records_from_json)),
}
