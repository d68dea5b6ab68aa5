"""The linear start's margins of `shared`'s training rows, computed whenever they are needed.

All of them would take twice the memory of the probabilities, and their tokens 16 times the disk
of their texts. So nothing is kept, and the cells are read again from the spool.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backends.base import Workspace
from .._data.block import Block
from .._data.spool import Share
from .._kernels import linear_cuda
from .._linear.start import LinearStart, Tokenised
from .device import Device


class LinearMargins:
    """`hide` empties the cells that training does without."""

    def __init__(
        self,
        linear: LinearStart,
        share: Share,
        workspace: Workspace,
        hide: Callable[[Block], Block],
    ) -> None:
        self._linear, self._share, self._workspace, self._hide = linear, share, workspace, hide
        self._starts = np.cumsum([0, *(part.n_rows for part in share.parts)])
        self.most_rows = linear.model.most_rows

    def tokenised(self, positions: np.ndarray) -> Tokenised:
        """Read the rank's rows at these rising positions. Any thread may."""
        cuts, blocks = positions.searchsorted(self._starts), []
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            [block] = replace(self._share, parts=[self._share.parts[index]]).blocks(self._workspace)
            is_wanted = np.zeros(len(block), bool)
            is_wanted[positions[cuts[index] : cuts[index + 1]] - self._starts[index]] = True
            blocks.append(self._hide(block.take(is_wanted)))
        return self._linear.tokenised(blocks)

    def on(self, device: Device) -> Callable[[Tokenised], Any]:
        """Make the function that gives rows x classes. A GPU holds the weights while it lasts."""
        if not device.is_gpu:
            return self._linear.margins
        on_card = linear_cuda.Margins(
            device.kernels, self._linear.weights, self._linear.model.n_classes
        )
        return lambda rows: on_card.of(rows.bags, rows.first_tokens)


@dataclass(frozen=True)
class MarginBlock:
    """Stands for the margins of the rows at `positions`, and computes the slices that are read."""

    source: LinearMargins
    margins_of: Callable[[Tokenised], Any]
    positions: np.ndarray
    device: Device
    dtype = np.dtype(np.float32)

    def __getitem__(self, rows: slice) -> Any:
        at, source = self.positions[rows], self.source
        pieces = np.array_split(at, -(-len(at) // source.most_rows))
        if self.device.is_gpu:
            parts = list(self.device.pipeline(source.tokenised, self.margins_of, pieces))
        else:  # each thread reads a slice of its own
            parts = [self.margins_of(source.tokenised(piece)) for piece in pieces]
        return self.device.xp.concatenate(parts) if len(parts) > 1 else parts[0]
