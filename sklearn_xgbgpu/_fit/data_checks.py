"""The errors and warnings that a table's profile can give before any training."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError, DriftWarning, warn

from .._data import classes, values
from .._data.keys import Key
from .._data.names import KEEP_EXACT
from .._data.profile import Profile, too_many_categories
from .._data.row_weights import warn_of_outliers
from .._data.schema import Schema
from .._model.drift import FEWEST_VALUES, all_new
from .table import Table


def check_training_rows(table: Table, texts: list[str]) -> None:
    """Check that the columns are what the arguments call them, and that none was mangled."""
    profile, where = table.profile, table.source.name
    for name, column in profile.columns.items():
        if column.named_as == "text" and column.family not in (values.TEXT, None):
            raise ArgumentError(
                f"`text_features` has column {name!r}, which is {column.family}. Convert it to "
                "text, or name it in `categorical_features`."
            )
        if column.named_as == "categories" and column.family == values.VECTOR:
            raise ArgumentError(
                f"`categorical_features` has column {name!r}, which is a vector. Leave it out."
            )
        if column.is_uncounted and not (name in texts or column.is_date):
            raise too_many_categories(f"Column {name!r}")
        if column.has_printed_vector:
            warn(
                f"Column {name!r} holds vectors that were turned into text, as a CSV file and "
                "Dask do to lists. Store them as lists, in Parquet or with "
                "pandas.ArrowDtype(pyarrow.list_(pyarrow.float32()))."
            )
    columns = {f"Column {name!r}": column for name, column in profile.columns.items()}
    for what, column in {profile.roles.label_name: profile.label, **columns}.items():
        if column.has_long_floats:
            warn(
                f"{what} in {where} holds floats so large that different values may have been "
                f"rounded to one. {KEEP_EXACT}"
            )


def warn_if_all_new(table: Table, schema: Schema) -> None:
    """Warn of a column of categories in which a frozen schema knows no value."""
    for position, found in enumerate(table.profile.columns.values()):
        column = schema.closed_columns.get(position)
        if not column or column.has_rounded_names or not found.categories:
            continue
        names, counts = found.categories, found.counts
        is_new = found.family == column.family and not pc.is_in(names, column.categories).true_count
        if is_new and counts.sum() >= FEWEST_VALUES:
            problem = all_new(column, table.source.name, values.first_value(names.sort()))
            warn(f"{problem} Write the values as in training, or fit afresh.", DriftWarning)


def validation_labels(scored: Table, known: pa.Array, key: Key | None) -> pa.Array:
    """Give the classes, followed by the labels that only the validation rows have."""
    note, weights = "", "sample_weight_val"
    if key:
        weights = "sample_weight (among the held-out rows)"
        note = (
            f" They were held out by column {key.name!r}. Only with `refit` does the model learn "
            "such a class."
        )
    labels = classes.with_unseen(known, scored.spool.classes, note)
    _, totals = classes.class_totals(scored.profile.blocks, labels)
    if not totals[: len(known)].any():
        raise DataError(f"{weights} is zero on every row of a known class.")
    warn_of_outliers(scored.profile, labels, weights)
    return labels


def warn_if_untransformed(training: Profile, validation: Profile) -> None:
    """Notice a Pipeline that scales X and passes X_val on as it is."""
    compared, apart, is_shifted = 0, [], False
    for (name, before), now in zip(
        training.columns.items(), validation.columns.values(), strict=False
    ):
        counts, sums, squares = np.transpose([before.moments, now.moments])
        if counts.min() < 30 or before.is_date:  # later dates are the usual validation
            continue
        means = sums / counts
        spreads = np.sqrt(np.maximum(squares / counts - means**2, 0))
        if spreads.min() > 0:
            compared += 1
            if np.ptp(means) > 4 * spreads.min():
                apart.append(name)
                is_shifted = True
            elif spreads.max() > 8 * spreads.min():
                apart.append(name)
    # One large payment is enough to widen one column.
    if len(apart) > compared / 2 and (is_shifted or len(apart) > 1):
        warn(
            f"The validation columns {apart[:5]} are on another scale than in training. In a "
            "Pipeline, `X_val` is transformed only with metadata routing on and "
            "transform_input=['X_val']; eval_set never is."
        )
