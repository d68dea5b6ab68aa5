"""Which rows are held out for validation: the same ones however the rows are divided."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Holdout:
    """Cuts each class's rows, in source order, into equal runs, and takes one row of each run."""

    class_rows: np.ndarray
    held_rows: np.ndarray
    seed: int

    @classmethod
    def of(cls, class_rows: np.ndarray, fraction: float, seed: int) -> "Holdout":
        wanted = np.floor(class_rows * fraction + 0.5).astype(np.int64)
        return cls(class_rows, np.clip(wanted, 0, np.maximum(class_rows - 1, 0)), seed)

    @property
    def is_representative(self) -> bool:
        """Its scores say nothing of the classes that are too small to give it a row."""
        is_scored = self.held_rows > 0
        return bool(is_scored.sum() > 1 and self.class_rows @ is_scored > self.class_rows.sum() / 2)

    def select(self, codes: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The mask of held-out rows. `seen` counts each class's earlier rows, and is advanced."""
        counts = np.bincount(codes, minlength=len(seen))
        order = np.argsort(codes, kind="stable")
        nth = np.empty(len(codes), np.int64)
        nth[order] = np.arange(len(codes)) + (seen - np.cumsum(counts) + counts)[codes[order]]
        seen += counts

        total, held = self.class_rows[codes], self.held_rows[codes]
        n_runs = np.maximum(held, 1)
        run = nth * n_runs // total
        start, stop = -(-run * total // n_runs), -(-(run + 1) * total // n_runs)
        # A hash picks within the run: a fixed position could fall in step with the data.
        draw = pd.util.hash_array((run * len(seen) + codes) ^ (self.seed << 32)) >> np.uint64(1)
        return np.asarray((held > 0) & (nth == start + draw.astype(np.int64) % (stop - start)))
