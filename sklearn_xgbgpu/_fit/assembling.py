"""From the ranks' result to the model."""

import math

import numpy as np
import pandas as pd

from .._boosting.loop import TrainingState, TrainTask
from .._boosting.scoring import correction_offsets
from .._model import saved_arguments
from .._model.model import Model
from .._model.record import FitRecord
from .planning import Plan
from .profiling import DataSummary
from .ranks import Ranks
from .settings import Settings
from .starting import Start


def assemble(
    settings: Settings,
    backend: str,
    data: DataSummary,
    start: Start,
    plan: Plan,
    ranks: Ranks,
    task: TrainTask,
    usual: list[dict[str, float]],
    state: TrainingState,
) -> Model:
    """`state` ends at the best round. Its prior correction goes into the booster's intercept."""
    booster, scoring = state.booster, task.scoring
    assert booster is not None
    best = booster.num_boosted_rounds() - 1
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
    booster.set_param("base_score", (task.intercept + offsets).tolist())
    record = FitRecord(
        backend=backend,
        rows_per_worker=[int(each.class_rows[0].sum()) for each in ranks.loaded],
        memory_plan=plan.memory,
        report_labels=data.tables[-1].reader.classes,
        arguments=saved_arguments.to_json(settings.arguments, task.schema.classes),
        strategy=task.strategy,
        device=task.params["device"],
        params=saved_arguments.plain(task.params),
        intercept=task.intercept,
        prior_correction=correction,
        best_score=score if math.isfinite(score) else None,
        history=state.history,
        class_report=pd.DataFrame(report).to_dict("records"),
        usual=usual,
    )
    return Model.new(booster, task.schema, record, start.linear)
