"""What a fit starts from: its defaults, a warm start's model, or a checkpoint."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_xgbgpu_connectors.errors import DataError, warn

from .._boosting.loop import TrainingState
from .._boosting.scoring import SMALLEST_SHARE
from .._data.classes import ClassTotals, class_weights, codes_of
from .._data.vocabulary import shifts
from .._linear.model import LinearModel
from .._model.model import Model
from .._model.saved_arguments import plain
from .._planning import parameters
from .._planning.relevance import Relevance
from .._stopping.policies import StoppingPolicy, Tracked
from .._trees.growing import grown
from .checkpoints import EXACT_VALUES, Checkpoints, ResolvedSettings
from .profiling import DataSummary
from .settings import Settings

# Rare classes are absent from any later rows by chance.
_MOST_ABSENT_SHARE = 0.1


@dataclass(frozen=True)
class Start(ResolvedSettings):
    """`intercept` is a warm start's. Any other fit takes it from the rows that it loads."""

    policy: StoppingPolicy | None
    n_rounds: int
    state: TrainingState
    intercept: np.ndarray | None
    params_with_linear: dict[str, Any]

    def with_linear(self, linear: LinearModel) -> "Start":
        """A fit that goes on from one has its defaults already."""
        params = self.params if self.linear else self.params_with_linear
        return replace(self, params=params, linear=linear)

    def with_working_rows(self, size: int | None) -> "Start":
        """Kept with the parameters, so that a fit resumes alike whatever memory is free then."""
        return replace(self, params=self.params | {"working_rows": size}) if size else self


def starting_point(
    settings: Settings,
    data: DataSummary,
    relevance: Relevance,
    device: str,
    earlier: Model | None,
    checkpoints: Checkpoints,
) -> Start:
    policy = settings.policy(data.n_val_rows > 0, len(data.schema.classes))
    n_rounds, state, intercept = settings.n_rounds(policy), TrainingState(), None
    if earlier:
        n_kept, intercept = earlier.booster.num_boosted_rounds(), earlier.record.intercept
        if n_rounds < n_kept:
            raise DataError(
                f"With warm_start, n_estimators must be at least the {n_kept} rounds so far."
            )
        booster, places = earlier.booster, codes_of(earlier.schema.classes, data.schema.classes)
        moved, has_new = shifts(earlier.schema, data.schema), len(places) < len(data.schema.classes)
        # `shared` gives new classes values in the trees that it has.
        if has_new and n_rounds == n_kept and data.strategy != "shared" and not settings.is_refit:
            raise DataError(
                f"With warm_start, new classes need n_estimators above the {n_kept} rounds so far."
            )
        if has_new:
            _warn_of_absent_classes(earlier, data, places)
            intercept = _with_new_classes(earlier, data, places)
        if has_new or moved.any():
            booster = grown(booster, places, intercept, moved)
        state = TrainingState(booster, earlier.record.history[:n_kept], {}, n_kept - 1)
    job = data.n_rows, relevance, len(data.schema.classes), device, data.weighing.mean
    params, with_linear = (
        parameters.resolve(data.strategy, settings.given, *job, has_linear_start)
        for has_linear_start in (False, True)
    )
    linear = earlier.linear if earlier else None
    resolved = ResolvedSettings(
        data.strategy, with_linear if linear else params, data.schema, linear
    )
    if checkpoints.are_kept:
        identity = {
            "data": [table.digests[0] for table in data.tables],
            EXACT_VALUES: [table.digests[1] for table in data.tables],
            "columns": data.schema.names,
            "categorical_features": plain(settings.categorical_features),
            "text_features": plain(settings.text_features),
            "strategy": settings.strategy,
            **plain(settings.given),
            "class_weight": _untempered(settings.class_weight, data).round(6).tolist(),
            "validation rows": data.n_val_rows,
            "prior_correction": settings.prior_correction,
            "metric": Tracked.of(settings.policy(True, len(data.schema.classes))).name,
            "random_state": settings.seed,
            "warm_start": len(state.history),
        }
        if settings.split_by:  # absent otherwise, as in older checkpoints
            identity[settings.split_by[0]] = plain(settings.split_by[1])
        resolved, state = (
            checkpoints.begin(identity, resolved, n_rounds),
            checkpoints.latest or state,
        )
    return Start(
        **vars(resolved),
        policy=policy,
        n_rounds=n_rounds,
        state=state,
        intercept=intercept,
        params_with_linear=with_linear,
    )


def _untempered(class_weight: Any, data: DataSummary) -> np.ndarray:
    """The class weights with outliers counted in full, as checkpoints of version 1 have them."""
    if class_weight != "balanced":
        return data.weighing.class_weights
    totals = ClassTotals.of(data.tables[0].profile, data.schema.classes)
    return class_weights(class_weight, data.schema.classes, totals)


def _warn_of_absent_classes(earlier: Model, data: DataSummary, places: np.ndarray) -> None:
    """It is tempting to pass only the rows of the new classes."""
    shares = np.exp(earlier.record.intercept) * (data.class_rows[places] == 0)
    if shares.sum() > _MOST_ABSENT_SHARE:
        warn(
            f"warm_start has no rows of classes that had {shares.sum():.0%} of the earlier ones, "
            f"such as {earlier.schema.classes[int(shares.argmax())].as_py()!r}, and will unlearn "
            "them. Pass earlier rows together with the new ones."
        )


def _with_new_classes(earlier: Model, data: DataSummary, places: np.ndarray) -> np.ndarray:
    """The intercept. The earlier classes stand for their rows then or now, whichever are more."""
    weights = ClassTotals.of(data.tables[0].profile, data.schema.classes).weight
    rows = weights * data.weighing.class_weights
    rows *= data.n_rows / rows.sum()
    n_old = max(rows[places].sum(), sum(earlier.record.rows_per_worker))
    rows[places] = n_old * np.exp(earlier.record.intercept.astype(float))
    return np.log(np.maximum(rows / rows.sum(), SMALLEST_SHARE)).astype(np.float32)
