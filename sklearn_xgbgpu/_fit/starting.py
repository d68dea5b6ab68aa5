"""What a fit starts from: its defaults, a warm start's model, or a checkpoint."""

from dataclasses import dataclass

import numpy as np

from .._boosting.loop import TrainingState
from .._model.model import Model
from .._model.saved_arguments import plain
from .._planning import parameters
from .._stopping.policies import StoppingPolicy, Tracked
from .checkpoints import EXACT_VALUES, Checkpoints, ResolvedSettings
from .profiling import DataSummary
from .settings import Settings


@dataclass(frozen=True)
class Start(ResolvedSettings):
    """`intercept` is a warm start's. Any other fit takes it from the rows that it loads."""

    policy: StoppingPolicy | None
    n_rounds: int
    state: TrainingState
    intercept: np.ndarray | None


def starting_point(
    settings: Settings,
    data: DataSummary,
    device: str,
    earlier: Model | None,
    checkpoints: Checkpoints,
) -> Start:
    policy = settings.policy(data.n_val_rows > 0, len(data.schema.classes))
    n_rounds, state, intercept = settings.n_rounds(policy), TrainingState(), None
    if earlier:
        n_kept, intercept = earlier.booster.num_boosted_rounds(), earlier.record.intercept
        if n_rounds < n_kept:
            raise ValueError(
                f"With warm_start, n_estimators must be at least the {n_kept} rounds so far."
            )
        state = TrainingState(earlier.booster, earlier.record.history[:n_kept], {}, n_kept - 1)
    n_columns = sum(column.width or 1 for column in data.schema.columns)
    sizes = data.n_rows, n_columns, len(data.schema.classes)
    params = parameters.resolve(data.strategy, settings.given, *sizes, device, data.weighing.mean)
    resolved = ResolvedSettings(
        data.strategy, params, data.schema, earlier.linear if earlier else None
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
            "class_weight": data.weighing.class_weights.round(6).tolist(),
            "validation rows": data.n_val_rows,
            "prior_correction": settings.prior_correction,
            "metric": Tracked.of(settings.policy(True, len(data.schema.classes))).name,
            "random_state": settings.seed,
            "warm_start": len(state.history),
        }
        resolved, state = (
            checkpoints.begin(identity, resolved, n_rounds),
            checkpoints.latest or state,
        )
    return Start(
        **vars(resolved), policy=policy, n_rounds=n_rounds, state=state, intercept=intercept
    )
