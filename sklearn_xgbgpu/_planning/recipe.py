"""What a strategy tells the planning: its parameters, their defaults, and its buffers."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from .buffers import Buffers, Shape
from .relevance import Relevance

# With fewer classes, `per_class` is affordable, and scores higher on wide or noisy data.
FEWEST_CLASSES_TO_SHARE = 11
# Up to this many features, a table counts as narrow.
NARROW = 20


class Problem(NamedTuple):
    """What the defaults follow."""

    n_rows: int
    relevance: Relevance
    n_classes: int
    device: str
    mean_weight: float = 1.0
    has_linear_start: bool = False


class Recipe(Protocol):
    """A module for each strategy. `EXTRAS` is what it honours in `xgb_params`."""

    EXTRAS: frozenset[str]

    def defaults(self, problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return its parameters, none of which works against those that the user has `given`."""

    def completed(self, params: dict[str, Any], intercept: np.ndarray) -> dict[str, Any]:
        """Return all that it trains with, once the classes' shares are known."""

    def working_sizes(self, shape: Shape) -> tuple[int, ...]:
        """Return the sizes that a working set may have, from the best down, or none."""

    def add_buffers(self, buffers: Buffers) -> None:
        """Add what it needs beyond the rows, their matrix and the histograms."""
