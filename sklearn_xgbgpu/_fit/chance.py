"""Noticing a fit that has learned nothing."""

import numpy as np

from sklearn_xgbgpu_connectors.errors import warn

from .._boosting.loop import TrainTask
from .._model.model import Model
from .dataset import Dataset

# The share of the log loss of guessing that a model must save, if its recall is no better either.
_LEAST_GAIN = 0.005
# With fewer, scores say little.
_FEWEST_VALIDATION_ROWS = 100


def warn_if_no_better_than_guessing(model: Model, data: Dataset, task: TrainTask) -> None:
    if not model.importances().any():
        found = "It has no split."
    elif task.scoring and data.n_val_rows >= _FEWEST_VALIDATION_ROWS:
        scores = model.record.history[len(model.trees) - 1]
        totals = task.scoring.totals[: len(task.intercept)]
        guessing = -float(totals @ task.intercept / totals.sum())
        # Recall was picked as the best of many, and so stands a few standard errors above chance.
        rows = task.class_rows[1][task.class_rows[1] > 0]
        chance = (1 + 4 * np.sqrt(np.mean(1 / rows))) / len(rows)
        if (
            scores["plain_log_loss"] < (1 - _LEAST_GAIN) * guessing
            or scores["macro_recall"] > chance
        ):
            return
        found = f"Its validation macro recall is {scores['macro_recall']:.3f}."
    else:
        return
    problem = f"The model is no better than always guessing by the class shares. {found} "
    warn(problem + _likely_cause(model, data))


def _likely_cause(model: Model, data: Dataset) -> str:
    profiles = data.profile.columns
    unread = [name for name, each in profiles.items() if each.is_open]
    if words := [name for name in unread if profiles[name].has_words]:
        if not set(words) & set(data.text_columns):
            fix = "Name it in `text_features`."
            return f"Column {words[0]!r} looks like text, but was read as categories. " + fix
    elif unread:
        return f"The values of column {unread[0]!r} seldom repeat, as in an ID. Add other columns."
    return (
        "Either the columns say nothing about the label, or there are too few rows, or the labels "
        "are not in the order of the rows, as after sorting or shuffling only one of them."
    )
