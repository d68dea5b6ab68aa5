"""`warm_start`: going on from a fitted model, where that can learn what the rows hold.

More trees cannot change a model's classes, categories or words, and they mend few of its mistakes.
So rows that include the earlier ones and bring anything new are trained on afresh.

All that is particular to a warm start is here. Other files see only its `Origin`.
"""

import numpy as np

from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError, warn

from .._boosting.loop import TrainingState
from .._data.classes import codes_of
from .._data.kinds.categories import Category
from .._model.model import Model
from .._model.saved_arguments import plain
from .._planning import parameters
from .fit_inputs import Inputs
from .origin import Origin
from .settings import Settings
from .table import Split

# With this share of the earlier fit's rows, class by class, the rows are taken to include them.
_MOST_EARLIER_ROWS = 0.8
_READING = ("text_features", "categorical_features")
_PASS_ALL = "Pass the earlier rows together with the new ones."


def reading(earlier: Model | None, inputs: Inputs, resumed: Origin | None) -> Inputs:
    """Read the rows as `earlier` read its own, unless a checkpoint shows that it has them all."""
    if earlier is None or (resumed and resumed.has_seen_rows):
        return inputs
    return inputs.matched_with(earlier.schema)


def reads_alike(matched: Inputs, fresh: Inputs, earlier: Model) -> bool:
    """Say whether a fresh fit may use the rows that were read for `earlier`."""
    has_formats = earlier.schema.formats or fresh.training.source.formats
    return matched.training.roles == fresh.training.roles and not has_formats


def origin_of(earlier: Model | None, settings: Settings, split: Split) -> Origin:
    """Decide between going on from `earlier` and training afresh, and say what that loses."""
    if earlier is None:
        return Origin()
    record, classes = earlier.record, split.training.classes
    # What a model remembers of IDs would give the held-out rows away.
    is_same = record.fingerprint == split.fingerprint and not any(split.ids.values())
    changed = [
        name
        for name in _READING
        if plain(settings.arguments[name]) != record.arguments.get(name, "auto")
    ]
    before = np.array([row["training_rows"] for row in record.class_report[: len(earlier.classes)]])
    places = codes_of(earlier.schema.classes, classes)
    now = np.where(places < 0, 0, split.class_rows[places])
    absent = earlier.classes[(now == 0) & (before > 0)].tolist()
    lost = f"It has no rows of {len(absent)} earlier class(es), such as {absent[:3]}"
    includes_earlier = np.minimum(before, now).sum() >= _MOST_EARLIER_ROWS * before.sum()
    if (changed or not is_same) and includes_earlier:
        other_rows = "its model was not trained on just these rows"
        cause = f"`{changed[0]}` has changed" if changed else other_rows
        warn(
            f"`warm_start` trains afresh on these rows, since {cause}. More trees would learn "
            "less, and `n_estimators` counts from 0."
            + (f" {lost}, and drops them." if absent else "")
        )
        return Origin()
    if changed:
        raise ArgumentError(f"`warm_start` cannot change `{changed[0]}` on few rows. {_PASS_ALL}")
    if len(new := classes.filter(codes_of(classes, earlier.schema.classes) < 0)):
        raise DataError(
            f"`warm_start` cannot add the classes {new[:3].to_pylist()} without the rows of the "
            f"others. {_PASS_ALL}"
        )
    if absent:
        warn(f"`warm_start` goes on with few rows. {lost}, and will unlearn them. {_PASS_ALL}")
    elif not is_same and (earlier.linear or earlier.schema.categories):
        warn(f"`warm_start` on new rows alone learns no new category or word. {_PASS_ALL}")
    kept = [
        f"column {column.name!r} as {column.family} and not as categories"
        for column in split.table.retyped(earlier.schema)
        if isinstance(split.table.columns.get(column.name), Category)
    ]
    if earlier.schema.is_sparse and not split.table.source.is_sparse:
        kept.append("zeros as missing, since the earlier rows were sparse")
    if kept:
        warn(f"`warm_start` goes on reading {'; '.join(kept)}. Fit afresh to change that.")
    cannot_honour = record.strategy == "shared" and parameters.beyond_shared(settings.given)
    if settings.strategy not in ("auto", record.strategy) or cannot_honour:
        raise ArgumentError(
            f"`warm_start` must go on with `strategy={record.strategy!r}`. Fit afresh."
        )
    model, n_kept = earlier.calibrated(None), len(earlier.trees)
    return Origin(
        strategy=record.strategy,
        schema=model.schema,
        linear=model.linear,
        intercept=record.intercept,
        state=TrainingState(model.trees, record.history[:n_kept], {}, n_kept - 1),
        has_seen_rows=is_same,
        usual=record.usual,
    )


def identity_of(earlier: Model | None) -> dict[str, int]:
    """Tell the models that fits go on from apart, for their checkpoints."""
    n_rounds, checksum = (len(earlier.trees), earlier.trees.checksum) if earlier else (0, 0)
    return {"warm_start": n_rounds, "the earlier model": checksum}


def check_rounds(origin: Origin, n_rounds: int) -> None:
    """Refuse fewer rounds than a warm start has, and say so if it can add none."""
    n_kept = 0 if origin.params else len(origin.state.history)  # a checkpoint may be complete
    if n_rounds < n_kept:
        raise ArgumentError(
            f"With `warm_start`, `n_estimators` must be at least the {n_kept} rounds so far."
        )
    if n_rounds == n_kept:
        warn(f"`warm_start` learns nothing unless `n_estimators` is above {n_kept}.")
