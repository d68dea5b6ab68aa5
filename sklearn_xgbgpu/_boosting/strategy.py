"""What the loop needs from a strategy, and what a strategy is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import xgboost

from .._data.matrix import Matrices
from .._data.row_weights import Weighing
from .._data.rows import Rows
from .._data.schema import Schema
from .._planning import devices
from .._trees.ensembles import Ensemble
from .device import Device
from .rows_by_class import RowsByClass


@dataclass(frozen=True)
class StrategyInputs:
    """What a strategy is given on one rank.

    Attributes
    ----------
    intercept : (classes,), the logarithms of the classes' shares of the weight
    budget : how many bytes of rows x classes to keep in memory; the rest goes to disk
    earlier : the model to go on from, of a checkpoint or a warm start
    report : tells the user of a step that takes longer than a round
    """

    params: dict[str, Any]
    schema: Schema
    intercept: np.ndarray
    matrices: Matrices
    rows: Rows
    is_weighted: bool
    weighing: Weighing
    validation: RowsByClass
    device: Device
    budget: float
    earlier: Ensemble | None
    report: Callable[[str], None]
    raise_if_cancelled: Callable[[], None]

    def new_booster(
        self, params: dict[str, Any], matrix: xgboost.DMatrix, model: xgboost.Booster | None = None
    ) -> xgboost.Booster:
        booster = xgboost.Booster(params, [matrix], model_file=model)
        if params["device"] == "cuda":
            devices.require_cuda(booster)
        return booster


class Strategy(Protocol):
    """Starts from `StrategyInputs.earlier`, if any, and keeps the validation margins up to date."""

    def __init__(self, inputs: StrategyInputs) -> None: ...

    def boost(self, round_index: int) -> None: ...

    def digest(self) -> tuple[int, float]:
        """Return the last round's checksum, and the mean size of any values that it omits.

        Leaf values that each rank works out for itself may differ in the last bit by processor.
        """

    def export(self, n_rounds: int) -> Ensemble:
        """Return the first rounds, with the plain intercept."""

    def release(self) -> None:
        """Free all that `export` does not need."""
