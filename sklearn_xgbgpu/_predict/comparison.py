"""Two models on the same rows, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError

from .._backends.base import ignore
from .._data import records
from .._data.alignment import matched
from .._data.classes import as_numpy, codes_of
from .._data.inputs import Roles, open_input
from .answerer import RolesWithCopies
from .evaluation import Cells, Tally, confusion_of, log_losses, tallied
from .predictor import Predictor
from .scores import loss_moments, mean_and_error, scores_of


@dataclass(frozen=True)
class Comparison:
    """What `compare_models` found.

    Attributes
    ----------
    scores : DataFrame
        For each metric, `old`, `new`, their `difference`, and its paired 95% interval from `low`
        to `high`. Only for `log_loss` is less better. It is of the classes that both models know.
    classes : DataFrame
        For each label of the rows: its `rows`, its recall under `old` and `new`, and their
        `difference`.
    n_rows : int
        How many rows were scored.
    """

    scores: pd.DataFrame
    classes: pd.DataFrame
    n_rows: int


def compare(
    old: Predictor,
    new: Predictor,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    on_rows: Callable[[int], None] = ignore,
) -> Comparison:
    schemas = old.model.schema, new.model.schema
    are_named = all(schema.is_named for schema in schemas)
    wanted = [name for schema in schemas for name in schema.names] if are_named else None
    for schema in schemas:
        X = records.completed(X, schema, [*(wanted or ()), y, sample_weight])
    opened = open_input(X, y, sample_weight, wanted=wanted)
    of_old, data = (matched(opened, schema) for schema in schemas)
    old_roles = of_old.roles
    if not old_roles.matrix_width:  # each model reads a column as its own training did
        copies = {
            f"{name} as before": of_old.source.conversion(name) for name in old_roles.features
        }
        roles = RolesWithCopies(**vars(data.roles), kept=tuple(copies))
        data = replace(data, source=data.source.converted(copies), roles=roles)
        old_roles = replace(old_roles, features=tuple(copies))
    of_batch = partial(_tally, replace(old, backend="local"), old_roles, on_rows)
    total, labels, _ = tallied(new, data, of_batch)

    confusion = confusion_of(total["pairs"], labels, new.model)
    cells, old_codes = confusion.cells, codes_of(schemas[0].classes, labels)
    if not cells["true"].isin(old_codes).any():  # any new model would pass for better
        raise DataError(
            "The old model knows no label of the rows to score. Its classes look like "
            f"{schemas[0].classes[:3].to_pylist()}."
        )
    confusion = replace(confusion, cells=cells.assign(old=old_codes[cells["old"]]))
    before, after = (confusion.counts(own, mean_and_error(total[own])[0]) for own in ("old", "new"))
    margins = confusion.margins("new", mean_and_error(total["difference"])[1], less="old")
    scores = pd.DataFrame({"old": scores_of(before), "new": scores_of(after)}, margins.index)
    change = scores["new"] - scores["old"]
    classes = pd.DataFrame(
        {"rows": after.totals, "old": before.recall, "new": after.recall},
        pd.Index(as_numpy(labels), name="class"),
    )
    return Comparison(
        scores=scores.assign(difference=change, low=change - margins, high=change + margins),
        classes=classes.assign(difference=after.recall - before.recall)[after.totals > 0],
        n_rows=total["n_rows"],
    )


def _tally(
    old: Predictor,
    old_roles: Roles,
    on_rows: Callable[[int], None],
    new: Predictor,
    batch: pa.RecordBatch,
    roles: Roles,
    where: str,
) -> Tally:
    labels, weights = roles.labels_to_score(batch, where), roles.weights(batch, where).astype(float)
    pairs, losses, known = {"label": labels, "rows": weights, "squares": weights**2}, {}, weights
    for side, predictor, own_roles in (("old", old, old_roles), ("new", new, roles)):
        codes, start = codes_of(labels, predictor.model.schema.classes), 0
        pairs[side], losses[side] = np.empty(len(batch), np.int32), np.empty(len(batch))
        for probabilities in predictor.outputs([(batch, where)], own_roles):
            own = slice(start, start := start + len(probabilities))
            pairs[side][own] = probabilities.argmax(axis=1)
            losses[side][own] = log_losses(probabilities, codes[own])
        known = known * (codes >= 0)
    losses["difference"] = losses["new"] - losses["old"]
    moments = {side: loss_moments(own, known) for side, own in losses.items()}
    on_rows(len(batch))
    return Tally(moments, n_rows=len(batch), pairs=Cells(pa.table(pairs), "old", "new"))
