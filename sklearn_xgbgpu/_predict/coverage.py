"""How many rows pass each threshold on the top probability, and how well those are predicted."""

import numpy as np
import pandas as pd

THRESHOLDS = np.arange(1001) / 1000


def steps_of(probabilities: np.ndarray) -> np.ndarray:
    """Find the highest threshold that each passes, compared in float32. NaN passes none: -1."""
    steps = np.searchsorted(THRESHOLDS.astype(np.float32), probabilities, "right") - 1
    return np.where(np.isnan(probabilities), -1, steps)


def passing(steps: np.ndarray | pd.Series, amounts: np.ndarray | pd.Series) -> np.ndarray:
    """Add up, for each threshold, the amounts whose step reaches it."""
    return np.bincount(steps + 1, amounts, len(THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]


def curve(cells: pd.DataFrame, fallen_back: np.ndarray | None) -> pd.DataFrame:
    """Build the curve from the `weight` and `hits` of each `label` and `step` that occur.

    `fallen_back` has, for each threshold, the weight and hits of the rows that get only a parent.
    """
    cells = cells[cells["weight"] > 0].sort_values("step", ascending=False)
    steps, total = cells["step"], cells["weight"].sum()
    so_far = cells.groupby("label")[["hits", "weight"]].cumsum()
    recall = so_far["hits"] / so_far["weight"]
    before = recall.groupby(cells["label"]).shift()
    names = {"weight": cells["weight"], "hits": cells["hits"], "classes": before.isna()}
    # Adding up the changes in each class's recall needs no table of thresholds x classes.
    names["recall"] = recall - before.fillna(0)
    sums = pd.DataFrame({name: passing(steps, amounts) for name, amounts in names.items()})
    columns = {
        "threshold": THRESHOLDS,
        "coverage": sums["weight"] / (sums["weight"][0] if steps.min() >= 0 else total),
        "accuracy": sums["hits"] / sums["weight"],
        "macro_recall": (sums["recall"] / sums["classes"]).clip(0, 1),
    }
    if fallen_back is not None:
        weight, hits = map(pd.Series, (fallen_back / total).round(12))  # sums do not cancel exactly
        columns |= {"parent_coverage": weight, "parent_accuracy": hits / weight}
    return pd.DataFrame(columns)[: steps.max() + 1]
