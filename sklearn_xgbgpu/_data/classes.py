"""The global list of classes, and each row's code and weight."""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.arrow_types import whole_as_integers
from sklearn_xgbgpu_connectors.errors import DataError, warn
from sklearn_xgbgpu_connectors.frames.objects import check_times_of_day

from . import names, values
from .inputs import Roles

MAX_CLASSES = 50_000
# With more classes than this, and than this share of the rows, most have a single row.
_FEWEST_IDS, _ID_SHARE = 100, 0.8


@dataclass(frozen=True)
class LabelCounts:
    """One block's rows and weight by label. `heaviest` has some rows' labels and weights."""

    labels: pa.Array
    rows: np.ndarray
    weight: np.ndarray
    heaviest: tuple[pa.Array, np.ndarray] | None


def distinct_labels(blocks: Sequence[LabelCounts], roles: Roles) -> pa.Array:
    """Check the blocks' labels, and give each once, in order."""
    joined = _joined([counts.labels for counts in blocks], roles.label_name)
    labels = whole_as_integers(values.decoded(joined)).unique().sort()
    if joined.type == pa.uuid():
        labels = labels.cast(pa.binary(16)).cast(pa.uuid())
    check_labels(labels, roles)
    check_times_of_day(labels, roles.label_name)
    return labels


def check_labels(distinct: pa.Array, roles: Roles) -> None:
    if pa.types.is_floating(distinct.type):
        is_odd = pc.or_(pc.not_equal(pc.floor(distinct), distinct), pc.is_inf(distinct))
        if len(odd := distinct.filter(is_odd)):
            raise DataError(
                f"Unknown label type: continuous. {roles.label_name} holds values such as "
                f"{odd[0].as_py()}. If they really are classes, convert them to text."
            )
    if len(distinct) > MAX_CLASSES:
        raise DataError(
            f"{roles.label_name} has more than {MAX_CLASSES:,} classes, which looks like an ID "
            "or an amount. Check that it is the right column."
        )


def check_training_classes(classes: pa.Array, n_rows: int, roles: Roles) -> None:
    if len(classes) < 2:
        raise DataError(
            f"{roles.label_name} has only one class, {classes[0].as_py()!r}. A classifier needs "
            "at least two."
        )
    if len(classes) > max(_FEWEST_IDS, _ID_SHARE * n_rows):
        raise DataError(
            f"{roles.label_name} has {len(classes):,} different values in {n_rows:,} rows, which "
            "looks like an ID or an amount. Check that it is the right column."
        )
    if classes.type == pa.large_string():
        _warn_of_twins(classes.to_pylist(), roles)


def _warn_of_twins(labels: list[str], roles: Roles) -> None:
    """Warn of labels that differ only in spelling.

    One letter and its capital are likely to be meant as two classes.
    """
    first_spelling: dict[str, str] = {}
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if len(plain) > 1 and first_spelling.setdefault(plain, label) != label:
            warn(
                f"{roles.label_name} has both {first_spelling[plain]!r} and {label!r}, which count "
                "as two classes. If they are one, spell them alike."
            )
            return


def as_numpy(classes: pa.Array) -> np.ndarray:
    if classes.type == pa.uuid():
        return np.array(classes.to_pylist())
    return np.array(classes.to_pandas().to_numpy())


def as_python(classes: np.ndarray) -> list[Any]:
    """List the labels. NumPy's own `tolist` turns dates with nanoseconds into integers."""
    return list((pd.Index(classes) if classes.dtype.kind in "mM" else classes).tolist())


def codes_of(labels: pa.Array, classes: pa.Array) -> np.ndarray:
    """Each label's position among the classes, or -1."""
    labels, classes = values.decoded(labels), values.decoded(classes)
    if labels.type == classes.type:
        found = pc.index_in(labels, value_set=classes)
    else:
        now, before = (values.family_of(array, "The label") for array in (labels, classes))
        if now not in (before, None):
            raise DataError(
                f"The label was {before} in training but is {now} here (first value "
                f"{values.first_value(labels)}). Convert it to the type of training."
            )
        distinct = labels.unique()
        names.check_not_rounded(distinct, classes, "The label")
        codes = pc.index_in(names.as_text(distinct), value_set=names.as_text(classes))
        found = codes.take(pc.index_in(labels, value_set=distinct))
    return np.asarray(found.fill_null(-1).to_numpy())


def _joined(arrays: list[pa.Array], what: str) -> pa.Array:
    """Join labels in the first type that changes none. Arrow's own choice may be a float."""
    kinds = list(dict.fromkeys(array.type for array in arrays))
    if len(kinds) == 1:
        return pa.concat_arrays(arrays)
    texts = [names.as_text(array) for array in arrays]
    are_numbers = values.family_of(arrays[0], what) == values.NUMBER
    tried = [pa.int64(), pa.uint64(), *kinds, pa.decimal128(38, 0)] if are_numbers else [*kinds]
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in kinds]
        tried = [*pa.unify_schemas(schemas, promote_options="permissive").types, *tried]
    for kind in tried:
        with suppress(pa.ArrowException):
            joined = pa.concat_arrays([a.cast(kind) for a in (texts if are_numbers else arrays)])
            if names.as_text(joined).equals(pa.concat_arrays(texts)):
                return joined
    raise DataError(
        f"{what} has the types {' and '.join(map(str, kinds))}, and none can hold all its values. "
        "Store it with one type."
    )


def with_unseen(classes: pa.Array, scored: pa.Array, note: str = "") -> pa.Array:
    """The classes, followed by the labels of validation or test rows that are not among them."""
    unseen = scored.filter(codes_of(scored, classes) < 0)
    if not len(unseen):
        return classes
    if len(unseen) == len(scored):
        raise DataError(
            f"No label of the rows to score occurs in training. They have {unseen[:3].to_pylist()} "
            f"and training has {classes[:3].to_pylist()}." + note
        )
    warn(
        f"{len(unseen):,} label(s) of the rows to score never occur in training, such as "
        f"{unseen[:3].to_pylist()}. Their rows count as misses." + note
    )
    return _joined([classes, unseen], "The label")


def class_totals(blocks: Sequence[LabelCounts], classes: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Add up each class's rows, and their weight."""
    rows, weight = np.zeros(len(classes), np.int64), np.zeros(len(classes))
    for counts in blocks:
        codes = codes_of(counts.labels, classes)
        rows[codes] += counts.rows
        weight[codes] += counts.weight
    return rows, weight


def class_weights(asked: Any, classes: pa.Array, totals: np.ndarray) -> np.ndarray:
    """Give each class the factor that `class_weight` asks for. `totals` are their rows' weights."""
    weights = np.ones(len(classes))
    if isinstance(asked, Mapping):
        code_of = {label: code for code, label in enumerate(as_python(as_numpy(classes)))}
        strangers = [label for label in asked if label not in code_of]
        # A fold may lack a rare class. A key is suspect only while some class has no weight.
        if strangers and len(asked) - len(strangers) < len(classes):
            message = (
                f"class_weight has keys that are not labels in the training rows: {strangers[:5]}. "
                f"Labels look like {classes[:3].to_pylist()}."
            )
            if len(strangers) == len(asked):
                raise DataError(message)
            warn(message)
        for label in asked.keys() - set(strangers):
            weights[code_of[label]] = asked[label]
    elif asked == "balanced":
        present = totals > 0
        weights[present] = totals.sum() / (present.sum() * totals[present])
    if np.count_nonzero(weights * totals) < 2:
        raise DataError(
            "Fewer than two classes are left once rows of zero weight are set aside. Check "
            "sample_weight and `class_weight`."
        )
    return weights
