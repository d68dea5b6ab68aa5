"""How many rows pass each threshold on the top probability, and how well those are predicted."""

import numpy as np
import pandas as pd

THRESHOLDS = np.arange(1001) / 1000


def steps_of(probabilities: np.ndarray) -> np.ndarray:
    """Find the highest threshold that each passes, compared in float32."""
    return np.searchsorted(THRESHOLDS.astype(np.float32), probabilities, "right") - 1


def curve(cells: pd.DataFrame) -> pd.DataFrame:
    """Build the curve from the `weight` and `hits` of each `label` and `step` that occur."""
    cells = cells[cells["weight"] > 0].sort_values("step", ascending=False)
    passing = cells.groupby("label")[["hits", "weight"]].cumsum()
    recall = passing["hits"] / passing["weight"]
    before = recall.groupby(cells["label"]).shift()

    def of_passing(changes: pd.Series) -> np.ndarray:
        return np.bincount(cells["step"], changes)[::-1].cumsum()[::-1]

    weight = of_passing(cells["weight"])
    # Adding up the changes in each class's recall needs no table of thresholds x classes.
    macro_recall = of_passing(recall - before.fillna(0)) / of_passing(before.isna())
    return pd.DataFrame(
        {
            "threshold": THRESHOLDS[: len(weight)],
            "coverage": weight / weight[0],
            "accuracy": of_passing(cells["hits"]) / weight,
            "macro_recall": macro_recall.clip(0, 1),
        }
    )
