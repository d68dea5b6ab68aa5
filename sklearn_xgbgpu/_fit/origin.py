"""What a fit goes on from: nothing, a warm start's model, or a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._boosting.loop import TrainingState
from .._data.schema import Schema
from .._linear.model import LinearModel
from .._stopping.policies import StoppingPolicy


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What is settled before the fit begins. A fresh fit's has nothing, and chooses it all.

    Attributes
    ----------
    params : a checkpoint's, which hold even if the defaults have changed since
    intercept : (classes,), which the earlier trees add to
    has_seen_rows : whether `linear` was fitted on these rows, so its margins on them are too good
    usual : a warm start's drift baseline, whose ranges still hold
    """

    strategy: str | None = None
    schema: Schema | None = None
    linear: LinearModel | None = None
    params: dict[str, Any] | None = None
    intercept: np.ndarray | None = None
    state: TrainingState = field(default_factory=TrainingState)
    has_seen_rows: bool = True
    usual: Sequence[dict[str, float]] = ()


@dataclass(frozen=True, kw_only=True)
class Start(Origin):
    """What the rounds begin with: an `Origin`, with the rest chosen."""

    strategy: str
    schema: Schema
    params: dict[str, Any]
    policy: StoppingPolicy | None
    n_rounds: int
