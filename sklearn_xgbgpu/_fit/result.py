"""From the ranks' result to the model, and what a refit adds to it."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from .._boosting.loop import TrainingState, TrainTask
from .._boosting.scorer import correction_offsets
from .._data.classes import codes_of
from .._model import saved_arguments
from .._model.model import Model
from .._model.record import FitRecord
from .plan import Plan
from .preparation import Prepared
from .ranks import Ranks
from .settings import Settings


def assemble(
    state: TrainingState,
    *,
    settings: Settings,
    backend: str,
    prepared: Prepared,
    plan: Plan,
    ranks: Ranks,
    task: TrainTask,
) -> Model:
    """Make the model of a state that ends at its best round, with the prior correction in it."""
    assert state.trees is not None
    trees, scoring, data = state.trees, task.scoring, prepared.data
    best = len(trees) - 1
    report = {"training_rows": task.class_rows[0], "validation_rows": task.class_rows[1]}
    if scoring:
        correction, score = (
            state.history[best][k] for k in ("prior_correction", scoring.tracked.name)
        )
        counts = scoring.counts(state.counts[best])
        report |= {"recall": counts.recall, "precision": counts.precision}
    else:
        correction, score = float(settings.prior_correction), math.nan
    offsets = np.float32(correction) * correction_offsets(task.intercept)
    trees = trees.with_intercept(task.intercept + offsets)
    record = FitRecord(
        backend=backend,
        rows_per_worker=[int(each.class_rows[0].sum()) for each in ranks.loaded],
        memory_plan=plan.memory,
        report_labels=(data.validation or data.training).classes,
        arguments=saved_arguments.to_json(settings.arguments, task.schema.classes),
        strategy=task.strategy,
        device=task.params["device"],
        params=saved_arguments.plain(task.params),
        intercept=task.intercept,
        prior_correction=correction,
        best_score=score if math.isfinite(score) else None,
        history=state.history,
        class_report=pd.DataFrame(report).to_dict("records"),
        usual=prepared.usual,
        class_weights=data.weighing.class_weights.tolist(),
        is_split_at_random=data.is_split_at_random,
        fingerprint=data.split.fingerprint,
    )
    return Model(trees, task.schema, record, prepared.linear_model)


def with_scores(refitted: Model, validated: Model) -> Model:
    """Give a refitted model what the first fit measured, since it has seen all rows itself."""
    first, second = validated.record, refitted.record
    places = codes_of(second.report_labels, first.report_labels)
    report = [
        first.class_report[place] | {"training_rows": own["training_rows"]}
        for own, place in zip(second.class_report, places, strict=True)
    ]
    usual = [
        own | {share: held_out[share] for share in ("unseen", "missing")}
        for own, held_out in zip(second.usual, first.usual, strict=True)
    ]
    record = replace(
        second, best_score=first.best_score, history=first.history, class_report=report, usual=usual
    )
    record = replace(record, is_split_at_random=first.is_split_at_random)
    return replace(refitted, record=record).calibrated(first.calibration_factor)
