"""The rules of a business, and how they turn a model's chances into an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError
from sklearn_xgbgpu_connectors.frames.in_memory import to_column

from .._data import values
from .._data.names import as_text

# Text that is like a number but not its name, such as 007, 1.50 or 1,5.
_CODE = r"^(\+|-?0\d|-?[\d.]*\d[, ])[\d., ]*$|^-?\d*\.\d*0$"
_SPELLINGS = {"(?i)^true$": "1", "(?i)^false$": "0", r"^(-?\d+)\.0$": r"\1"}


@dataclass(frozen=True, eq=False)
class Decision:
    """How chances become an answer. They are the real ones, whatever the prior correction.

    Parameters
    ----------
    allowed : DataFrame, optional
        A column `label`, and columns of `X`. A row may get only the labels that are listed with
        its values, and these share all of its chances. A row that matches none gets no prediction.
    costs : DataFrame, optional
        What each answer costs, with every true class in the index and every predicted class in the
        columns. Answers are ranked by least expected cost.
    parents : dict, Series or DataFrame, optional
        Each class's parent. A frame has a column `label` and one other. The answer gains the
        `parent` whose classes have the largest summed chances, and its `parent_probability`.
    min_probability : float, optional
        A prediction or parent that is less likely is left empty.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import Decision, XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = XGBGPUClassifier(n_estimators=10).fit(X, y)
    >>> decision = Decision(parents={0: "small", 1: "large", 2: "large"}, min_probability=0.6)
    >>> model.predict_top_k(X, k=1, decision=decision).columns.tolist()
    ['prediction_1', 'probability_1', 'parent', 'parent_probability']
    """

    allowed: pd.DataFrame | None = None
    costs: pd.DataFrame | None = None
    parents: Mapping[Any, Any] | pd.Series | pd.DataFrame | None = None
    min_probability: float | None = None

    def __post_init__(self) -> None:
        for name, frame in (("allowed", self.allowed), ("costs", self.costs)):
            if not isinstance(frame, pd.DataFrame | None):
                raise TypeError(f"`{name}` must be a pandas frame, not a {type(frame).__name__}.")
        if not isinstance(self.parents, Mapping | pd.Series | pd.DataFrame | None):
            raise TypeError("`parents` must be a dict, series or frame from labels to parents.")
        least = 0 if self.min_probability is None else self.min_probability
        if not isinstance(least, Real) or isinstance(least, bool) or not 0 <= float(least) <= 1:
            raise ArgumentError(f"`min_probability` must be from 0 to 1, not {least!r}.")


@dataclass(frozen=True, eq=False)
class Allowed:
    """The listed rows: their cells in X's `columns`, and their classes' `codes`."""

    columns: dict[str, pa.Array]
    codes: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, classes: pa.Array) -> "Allowed":
        if "label" not in frame or frame.empty or not frame.columns.is_unique:
            raise DataError("`allowed` needs rows, one column 'label', and columns of X once each.")
        others = frame.drop(columns="label").items()
        columns = {str(name): to_column(cells, f"Column {name!r}") for name, cells in others}
        return cls(columns, class_codes(frame["label"], classes, "`allowed`"))

    def matched(
        self, arrays: Sequence[pa.Array], n_rows: int, n_classes: int, where: str
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Give keys x classes, and each row's key. The last is for rows that match none."""
        pairs = zip(self.columns.items(), arrays, strict=True)
        names = [_key_names(name, listed, cells, where) for (name, listed), cells in pairs]
        keys = _joined([listed for listed, _ in names], len(self.codes)).dictionary_encode()
        found = pc.index_in(_joined([cells for _, cells in names], n_rows), keys.dictionary)
        n_keys, entries = (
            len(keys.dictionary),
            (np.ones(len(keys), bool), (keys.indices, self.codes)),
        )
        return sparse.csr_array(entries, (n_keys + 1, n_classes)), np.asarray(
            found.fill_null(n_keys)
        )


def _key_names(name: str, listed: pa.Array, cells: pa.Array, where: str) -> list[pa.Array]:
    there, here = (values.family_of(own, f"Column {name!r}") for own in (listed, cells))
    names = [_names(listed, cells), _names(cells, listed)]
    if there == here or None in (there, here):
        return names
    text, other = (listed, here) if there == values.TEXT else (cells, there)
    if values.TEXT in (there, here) and (
        not any(pc.match_substring_regex(own, _CODE).true_count for own in names)
        if other == values.NUMBER
        else other in values.DATES and values.as_dates(text, other) is not None
    ):
        return names
    raise DataError(
        f"Column {name!r} is {there} in `allowed` but {here} in {where}, so the rows would not "
        "match. Give both one type."
    )


def _names(cells: pa.Array, others: pa.Array) -> pa.Array:
    """Name cells to match `others`. Files and JSON have text for True, 3.0 and dates."""
    text, family = as_text(cells), values.type_family(others.type)
    if values.type_family(cells.type) != values.TEXT or others.null_count == len(others):
        return text
    if family in values.DATES and (dates := values.as_dates(text, family)) is not None:
        return as_text(dates)
    for spelling, name in _SPELLINGS.items() if family == values.NUMBER else ():
        text = pc.replace_substring_regex(text, spelling, name)
    return text


def _joined(names: Sequence[pa.Array], n_rows: int) -> pa.Array:
    """Write each row's names as one text. A missing value matches a missing value."""
    separator, parts = pa.scalar("\0", pa.large_string()), [own.fill_null("\1") for own in names]
    return pc.binary_join_element_wise(pa.repeat(separator, n_rows), *parts, separator)


@dataclass(frozen=True, eq=False)
class Parents:
    """The parents' `labels`, and for each class the position of its own among them."""

    labels: pa.Array
    of_classes: np.ndarray

    @classmethod
    def of(cls, given: Any, classes: pa.Array) -> "Parents":
        if isinstance(given, pd.DataFrame):
            if "label" not in given or given.shape[1] != 2:
                raise DataError(
                    f"`parents` needs a column 'label' and one other, not {list(given)[:5]}."
                )
            given = given.drop_duplicates().set_index("label").iloc[:, 0]
        given = (given if isinstance(given, pd.Series) else pd.Series(dict(given))).dropna()
        order = _order_of_classes(given.index, classes, "`parents`")
        parents = values.decoded(to_column(given.iloc[order], "`parents`")).dictionary_encode()
        return cls(parents.dictionary, parents.indices.to_numpy())

    def chances(self, of_classes: np.ndarray) -> np.ndarray:
        """Sum rows x classes into rows x parents."""
        n_classes = len(self.of_classes)
        members = sparse.csr_array((np.ones(n_classes), self.of_classes, np.arange(n_classes + 1)))
        return np.asarray(of_classes @ members)


@dataclass(frozen=True, eq=False)
class Rules:
    """A decision that has been checked against a model's classes, and put in their order."""

    allowed: Allowed | None = None
    costs: np.ndarray | None = None
    parents: Parents | None = None
    min_probability: float = 0

    @classmethod
    def of(cls, decision: Decision | None, classes: pa.Array) -> "Rules":
        if decision is None:
            return cls()
        if not isinstance(decision, Decision):
            raise TypeError(f"`decision` must be a Decision, not a {type(decision).__name__}.")
        allowed, costs, parents = decision.allowed, decision.costs, decision.parents
        return cls(
            allowed=None if allowed is None else Allowed.of(allowed, classes),
            costs=None if costs is None else _costs(costs, classes),
            parents=None if parents is None else Parents.of(parents, classes),
            min_probability=decision.min_probability or 0,
        )


def _costs(frame: pd.DataFrame, classes: pa.Array) -> np.ndarray:
    true = _order_of_classes(frame.index, classes, "The index of `costs`")
    predicted = _order_of_classes(frame.columns, classes, "The header of `costs`")
    cells = frame.to_numpy()[np.ix_(true, predicted)]
    costs = np.asarray(pd.to_numeric(cells.ravel(), errors="coerce"), float).reshape(cells.shape)
    if not np.isfinite(costs).all():
        row, column = np.argwhere(~np.isfinite(costs))[0]
        raise DataError(
            f"`costs` must be finite numbers, but has '{cells[row, column]}' for taking "
            f"{classes[row].as_py()!r} for {classes[column].as_py()!r}. To rule a class out, use "
            "`allowed`."
        )
    return costs


def class_codes(labels: Any, classes: pa.Array, what: str) -> np.ndarray:
    """Find each label among the classes."""
    labels = to_column(labels, what)
    codes = pc.index_in(_names(labels, classes), _names(classes, labels))
    if codes.null_count:
        unknown = labels.filter(codes.is_null()).unique()
        raise DataError(
            f"{what} has {len(unknown):,} label(s) that the model does not know, such as "
            f"{unknown[0].as_py()!r}. Its classes look like {classes[:3].to_pylist()}."
        )
    return np.asarray(codes)


def _order_of_classes(labels: pd.Index, classes: pa.Array, what: str) -> np.ndarray:
    """Find each class among the labels, which must name every class once."""
    codes = class_codes(labels, classes, what)
    counts = np.bincount(codes, minlength=len(classes))
    if len(wrong := np.flatnonzero(counts != 1)):
        problem = "repeats" if counts[wrong[0]] else "lacks"
        raise DataError(
            f"{what} {problem} the class {classes[wrong[0]].as_py()!r}. It needs each of the "
            f"model's {len(classes):,} classes once."
        )
    return np.argsort(codes)
