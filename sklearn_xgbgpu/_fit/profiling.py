"""All that the driver learns of the data before training: schema, classes, weights and split."""

import hashlib
import warnings
from dataclasses import dataclass, replace

import numpy as np

from sklearn_xgbgpu_connectors.remedies import argument, remedy
from sklearn_xgbgpu_connectors.source import Partition
from sklearn_xgbgpu_connectors.text.spellings import warn_of_merged_spellings

from .._backends.base import Session
from .._data import classes as labels
from .._data.holdout import Holdout
from .._data.inputs import Input
from .._data.matching import matched
from .._data.profile import Profile, check_width, profile_input
from .._data.reading import Bookmark, Reader, bookmarks
from .._data.reuse import Reuse
from .._data.schema import Schema
from .._data.vocabulary import column_names, freeze_schema
from .._model.model import Model
from .._planning import parameters
from .settings import Settings


@dataclass(frozen=True)
class Table:
    partitions: tuple[Partition, ...]
    reader: Reader
    marks: list[Bookmark]
    profile: Profile

    @property
    def n_rows(self) -> int:
        return sum(self.profile.row_counts)

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            b"".join(p.digest for p in self.profile.partitions if len(p.rows))
        ).hexdigest()


@dataclass(frozen=True)
class DataSummary:
    strategy: str
    schema: Schema
    # The training table, and then the validation table if there is one.
    tables: list[Table]
    class_weights: np.ndarray
    mean_weight: float
    n_rows: int
    n_val_rows: int
    # For what follows from the training table and the schema.
    reuse: Reuse

    @property
    def is_weighted(self) -> bool:
        return self.tables[0].reader.roles.weight is not None or bool(
            (self.class_weights != 1).any()
        )

    @property
    def density(self) -> float:
        training = self.tables[0]
        return training.profile.n_stored_values / (training.n_rows * len(self.schema.columns))


def summarise(
    session: Session,
    settings: Settings,
    training: Input,
    validation: Input | None,
    earlier: Model | None,
    with_digest: bool,
) -> DataSummary:
    """After `earlier`, the model of a warm start, the schema and the strategy stay as they are."""
    check_width(training)
    frozen = earlier.schema if earlier else None
    categorical = _categorical_columns(settings, training)
    warn_of_merged_spellings(training.source, filter(None, [training.roles.label, *categorical]))
    training = training.staged(session)
    reuse = Reuse() if earlier else Reuse.of(training.source)
    reuse = reuse.given(training.roles, tuple(categorical), with_digest)
    profile = reuse.remembered(lambda: profile_input(session, training, categorical, with_digest))
    if frozen is None:
        classes = labels.training_classes(profile, training.roles)
    else:
        classes, found = frozen.classes, labels.distinct_labels(profile, training.roles)
        if len(new := found.filter(labels.codes_of(found, classes) < 0)):
            raise ValueError(
                f"warm_start cannot add classes, and {new[:3].to_pylist()} are new. Fit afresh."
            )
    totals = labels.ClassTotals.of(profile, classes)
    class_weights = labels.class_weights(settings.class_weight, classes, totals)

    n_rows, n_val_rows, holdout = int(totals.rows.sum()), 0, None
    if validation is None and settings.holds_out(n_rows):
        holdout = Holdout.of(totals.rows, settings.validation_fraction, settings.seed)
        n_val_rows = int(holdout.held_rows.sum())
        if not n_val_rows:
            raise ValueError(
                f"Every class is too small to hold out {settings.validation_fraction:.0%} of its "
                + remedy("rows. Pass {X_val and y_val}, raise {validation_fraction}, or do ")
                + remedy("without early stopping and {prior_correction}.", prior_correction="auto")
            )
        if earlier:
            _warn_if_split_moved(earlier, holdout)
    reader = Reader(training.roles, classes, holdout)
    marks = bookmarks(profile, classes, holdout)
    tables = [Table(training.source.partitions, reader, marks, profile)]
    strategy = _strategy(settings, len(classes), earlier)
    has_sets = strategy == "per_class"
    reuse = reuse.given(has_sets, holdout and (settings.validation_fraction, settings.seed))
    schema = frozen or reuse.remembered(
        lambda: freeze_schema(session, training, profile, reader, marks, has_sets)
    )
    mean_weight = float(class_weights @ totals.weight / n_rows)
    sizes = mean_weight, n_rows - n_val_rows, n_val_rows
    data = DataSummary(strategy, schema, tables, class_weights, *sizes, reuse)
    return (
        data
        if validation is None
        else _with_validation(data, session, validation, categorical, with_digest)
    )


def _with_validation(
    data: DataSummary,
    session: Session,
    validation: Input,
    categorical: list[str],
    with_digest: bool,
) -> DataSummary:
    schema, [training] = data.schema, data.tables
    classes, profile = schema.classes, training.profile
    validation = matched(validation, schema).staged(session)
    val_profile = profile_input(session, validation, categorical, with_digest)
    codes = labels.with_unseen(classes, labels.distinct_labels(val_profile, validation.roles))
    if not labels.ClassTotals.of(val_profile, codes).weight[: len(classes)].any():
        raise ValueError("sample_weight_val is zero on every row of a known class.")
    _warn_if_untransformed(profile, val_profile)
    reader, marks = Reader(validation.roles, codes, None), bookmarks(val_profile, codes, None)
    table = Table(validation.source.partitions, reader, marks, val_profile)
    return replace(data, tables=[training, table], n_val_rows=table.n_rows)


def _strategy(settings: Settings, n_classes: int, earlier: Model | None) -> str:
    if earlier is None:
        return parameters.choose_strategy(settings.strategy, n_classes, settings.given)
    strategy: str = earlier.record.strategy
    cannot_honour = strategy == "shared" and parameters.beyond_shared(settings.given)
    if settings.strategy not in ("auto", strategy) or cannot_honour:
        raise ValueError(f"warm_start must go on with strategy={strategy!r}. Fit afresh.")
    return strategy


def _warn_if_split_moved(earlier: Model, holdout: Holdout) -> None:
    before = [(r["training_rows"], r["validation_rows"]) for r in earlier.record.class_report]
    now = np.column_stack([holdout.class_rows - holdout.held_rows, holdout.held_rows])
    if not np.array_equal(before, now):
        warnings.warn(
            "warm_start holds out other rows than the earlier fit did. If that fit trained on "
            "them, the validation scores are too high. Pass X_val and y_val.",
            stacklevel=2,
        )


def _categorical_columns(settings: Settings, training: Input) -> list[str]:
    source, asked = training.source, settings.categorical_features
    if not asked:
        return []
    if source.is_sparse:
        raise ValueError("A sparse matrix cannot have categorical_features. Pass a data frame.")
    names = column_names(source, training.roles.features)
    for entry in asked:
        if isinstance(entry, str) and source.is_named:
            source.require([entry])
        if entry not in (names if isinstance(entry, str) else range(len(names))):
            problem = f" has {entry!r}, which is none of the {len(names)} features."
            raise ValueError(argument("categorical_features") + problem)
    return [entry if isinstance(entry, str) else names[entry] for entry in asked]


def _warn_if_untransformed(training: Profile, validation: Profile) -> None:
    """A Pipeline without metadata routing scales X and passes X_val on as it is."""
    compared, apart = 0, []
    for (name, before), now in zip(
        training.columns.items(), validation.columns.values(), strict=False
    ):
        counts, sums, squares = np.transpose([before.moments, now.moments])
        if counts.min() < 30:
            continue
        means = sums / counts
        spreads = np.sqrt(np.maximum(squares / counts - means**2, 0))
        if spreads.min() > 0:
            compared += 1
            if np.ptp(means) > 4 * spreads.min() or spreads.max() > 8 * spreads.min():
                apart.append(name)
    if len(apart) > compared / 2:
        warnings.warn(
            f"The validation columns {apart[:5]} are on another scale than in training. In a "
            "Pipeline, " + argument("X_val") + " is transformed only with metadata routing on and "
            "transform_input=['X_val']; eval_set never is.",
            stacklevel=2,
        )
