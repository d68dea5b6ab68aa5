"""All that the driver learns of the data before training: schema, classes, weights and split."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sklearn_xgbgpu_connectors.errors import DataError, warn
from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Session
from .._data import classes as labels
from .._data.holdout import Holdout
from .._data.inputs import Input
from .._data.matching import matched
from .._data.names import KEEP_EXACT
from .._data.novelty import warn_if_all_new
from .._data.profile import Profile, check_width, profile_input
from .._data.reading import Bookmark, Reader, bookmarks
from .._data.reuse import Reuse
from .._data.schema import Schema
from .._data.splitting import BY_GROUP, BY_TIME, Key, find_cut
from .._data.vocabulary import column_names, freeze_schema, grow_schema
from .._data.weighing import Weighing, warn_of_outliers, weigh
from .._model.model import Model
from .._planning import parameters
from .columns import listed_columns, text_columns
from .settings import Settings
from .validation import split_key, staged_with_key, without_groups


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
    def digests(self) -> list[str]:
        """Those of `LabelCounts`, over all partitions."""
        of_each = [
            partition.digests for partition in self.profile.partitions if len(partition.rows)
        ]
        return [hashlib.sha256(b"".join(own)).hexdigest() for own in zip(*of_each, strict=True)]


@dataclass(frozen=True)
class DataSummary:
    strategy: str
    schema: Schema
    # The training table, and then the validation table if there is one.
    tables: list[Table]
    weighing: Weighing
    n_rows: int
    n_val_rows: int
    text_columns: tuple[str, ...]
    # For what follows from the training table and the schema.
    reuse: Reuse

    @property
    def is_weighted(self) -> bool:
        return self.tables[0].reader.roles.weight is not None or bool(
            (self.weighing.class_weights != 1).any()
        )

    @property
    def class_rows(self) -> np.ndarray:
        """(classes,), less those that are held out."""
        training = self.tables[0]
        rows = labels.ClassTotals.of(training.profile, self.schema.classes).rows
        return rows - (holdout.held_rows if (holdout := training.reader.holdout) else 0)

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
    was_held_out: Callable[[int], bool] = lambda _: False,
) -> DataSummary:
    """After `earlier`, the model of a warm start, the schema only gains classes and categories."""
    check_width(training)
    frozen, key = earlier.schema if earlier else None, split_key(settings, training)
    training = training if earlier else without_groups(training, key)
    categorical = listed_columns(settings.categorical_features, "categorical_features", training)
    listed = tuple(listed_columns(settings.text_features, "text_features", training))
    training = replace(training, roles=replace(training.roles, text=listed))
    if frozen:
        categorical += _categories_of(frozen, training)
    training = staged_with_key(session, training, key)
    reuse = Reuse() if earlier else Reuse.of(training.source)
    held: Input | None = None
    if key and not settings.is_refit:
        reuse = reuse.given(key, settings.validation_fraction)
        whole, fraction = training, settings.validation_fraction
        cut = reuse.remembered(lambda: find_cut(session, whole, key, fraction))
        training, held = cut.sides(whole)
    reuse = reuse.given(training.roles, tuple(categorical), with_digest)
    profile = reuse.remembered(lambda: profile_input(session, training, categorical, with_digest))
    _warn_of_long_floats(profile, training)
    groups = key.name if key and key.by == BY_GROUP else None
    text: tuple[str, ...] = ()
    if frozen is None:
        asked = None if settings.text_features is None else listed
        text = tuple(name for name in text_columns(profile, asked, categorical) if name != groups)
    else:
        _warn_if_retyped(frozen, training, profile)
        _warn_of_new_categories(frozen, training, profile, learns=True)
    classes = labels.training_classes(profile, training.roles, frozen.classes if frozen else None)
    totals = labels.ClassTotals.of(profile, classes)
    weighing = weigh(profile, classes, settings.class_weight)

    n_rows = int(totals.rows.sum())
    holdout = None if validation or key else _holdout(settings, totals.rows, was_held_out)
    n_val_rows = int(holdout.held_rows.sum()) if holdout else 0
    reader = Reader(training.roles, classes, holdout)
    marks = bookmarks(profile, classes, holdout)
    tables = [Table(training.source.partitions, reader, marks, profile)]
    strategy = _strategy(settings, len(classes), earlier)
    has_sets = strategy == "per_class"
    reuse = reuse.given(
        has_sets, holdout and (settings.validation_fraction, n_val_rows, settings.seed)
    )
    reuse = reuse.given(text, settings.text_features, groups)
    given = session, training, profile, reader, marks
    if frozen:
        schema = grow_schema(*given, frozen)
    else:
        schema = reuse.remembered(lambda: freeze_schema(*given, has_sets, text, groups))
    sizes = n_rows - n_val_rows, n_val_rows
    data = DataSummary(strategy, schema, tables, weighing, *sizes, text, reuse)
    if validation:
        held = matched(validation, schema).staged(session)
    if held:
        data = _with_validation(data, session, held, with_digest, key)
    if earlier and data.n_val_rows and not validation:
        _warn_if_split_moved(earlier, data, key)
    return data


def _holdout(
    settings: Settings, class_rows: np.ndarray, was_held_out: Callable[[int], bool]
) -> Holdout | None:
    """A checkpoint goes on with its split, though an earlier release chose that."""
    if not settings.holds_out(int(class_rows.sum())):
        return None
    holdout = Holdout.of(class_rows, settings.validation_fraction, settings.seed)
    n_held, most = int(holdout.held_rows.sum()), parameters.most_held_rows(len(class_rows))
    if n_held > most and not was_held_out(n_held):
        holdout = Holdout.of(class_rows, most / class_rows.sum(), settings.seed)
    is_needed = settings.prior_correction == "auto" or settings.calibration
    if settings.stopping == "auto" and not is_needed:
        return holdout if holdout.is_representative or (n_held and was_held_out(n_held)) else None
    if not holdout.held_rows.any():
        raise DataError(
            f"Every class is too small to hold out {settings.validation_fraction:.0%} of its rows. "
            "Pass `X_val` and `y_val`, raise `validation_fraction`, or do without early stopping, "
            "`calibration` and `prior_correction='auto'`."
        )
    return holdout


def _with_validation(
    data: DataSummary, session: Session, validation: Input, with_digest: bool, key: Key | None
) -> DataSummary:
    """`validation` is staged, and matched with the schema. With a `key`, it was held out."""
    schema, [training] = data.schema, data.tables
    classes, profile = schema.classes, training.profile
    pairs = zip(training.reader.roles.features, validation.roles.features, strict=False)
    text = tuple(name for own, name in pairs if own in training.reader.roles.text)
    validation = replace(validation, roles=replace(validation.roles, text=text))
    categorical = _categories_of(schema, validation)
    val_profile = profile_input(session, validation, categorical, with_digest)
    if key is None:
        _warn_of_new_categories(schema, validation, val_profile, learns=False)
        _warn_if_untransformed(profile, val_profile)
    weights, note = "sample_weight_val", ""
    if key:
        weights = "sample_weight (among the held-out rows)"
        note = (
            f" They were held out by column {key.name!r}. Only with `refit` does the model learn "
            "such a class."
        )
    found = labels.distinct_labels(val_profile, validation.roles)
    codes = labels.with_unseen(classes, found, note)
    if not labels.ClassTotals.of(val_profile, codes).weight[: len(classes)].any():
        raise DataError(f"{weights} is zero on every row of a known class.")
    warn_of_outliers(val_profile, codes, weights)
    reader, marks = Reader(validation.roles, codes, None), bookmarks(val_profile, codes, None)
    table = Table(validation.source.partitions, reader, marks, val_profile)
    return replace(data, tables=[training, table], n_val_rows=table.n_rows)


def _strategy(settings: Settings, n_classes: int, earlier: Model | None) -> str:
    if earlier is None:
        return parameters.choose_strategy(settings.strategy, n_classes, settings.given)
    strategy: str = earlier.record.strategy
    cannot_honour = strategy == "shared" and parameters.beyond_shared(settings.given)
    if settings.strategy not in ("auto", strategy) or cannot_honour:
        raise DataError(f"warm_start must go on with strategy={strategy!r}. Fit afresh.")
    return strategy


def _warn_if_split_moved(earlier: Model, data: DataSummary, key: Key | None) -> None:
    before = [r["training_rows"] for r in earlier.record.class_report]
    held_before = sum(r["validation_rows"] for r in earlier.record.class_report)
    has_moved = data.n_val_rows != held_before or not np.array_equal(
        before[: len(earlier.classes)], data.class_rows
    )
    if (
        key and key.by == BY_TIME
    ):  # with as many rows before the cut, it lies after the earlier ones
        has_moved = data.n_rows < sum(before)
    if has_moved:
        warn(
            "warm_start holds out other rows than the earlier fit did. If that fit trained on "
            "them, the validation scores are too high. Pass X_val and y_val."
        )


def _categories_of(schema: Schema, data: Input) -> list[str]:
    """The names, in rows that are `matched` with the schema, of its columns of categories."""
    names = column_names(data.source, data.roles.features)
    return [name for name, column in zip(names, schema.columns, strict=True) if column.categories]


def _warn_of_new_categories(schema: Schema, data: Input, profile: Profile, learns: bool) -> None:
    for index, found in enumerate(profile.columns.values()):
        if column := schema.closed_columns.get(index):
            warn_if_all_new(column, found, data.source.name, learns)


def _warn_of_long_floats(profile: Profile, data: Input) -> None:
    columns = {f"Column {name!r}": column for name, column in profile.columns.items()}
    for what, column in {data.roles.label_name: profile.label, **columns}.items():
        if column.has_long_floats:
            warn(
                f"{what} in {data.source.name} holds floats so large that different values may "
                f"have been rounded to one. {KEEP_EXACT}"
            )


def _warn_if_retyped(schema: Schema, data: Input, profile: Profile) -> None:
    """A warm start reads its rows as the earlier fit did, which a fresh one would not."""
    kept = [
        f"column {column.name!r} as {column.family} and not as categories"
        for column, found in zip(schema.columns, profile.columns.values(), strict=False)
        if found.family == column.family and found.categories and not column.categories
    ]
    if schema.is_sparse and not data.source.is_sparse:
        kept.append("zeros as missing, since the earlier rows were sparse")
    if kept:
        warn(f"warm_start goes on reading {'; '.join(kept)}. Fit afresh to change that.")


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
        warn(
            f"The validation columns {apart[:5]} are on another scale than in training. In a "
            "Pipeline, `X_val` is transformed only with metadata routing on and "
            "transform_input=['X_val']; eval_set never is."
        )
