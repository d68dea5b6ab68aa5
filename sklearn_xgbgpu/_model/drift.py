"""Counting unseen, missing and out-of-range values, and comparing them with the fit's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DriftWarning, warn

from .._data import values, vectors
from .._data.inputs import Roles
from .._data.kinds.categories import Category
from .._data.kinds.column import Number
from .._data.schema import Schema
from .._linear.model import LinearModel
from .._linear.terms import TextTerm, VectorTerm

# A column matters from this share of the importance on, or from half of an even share.
_LEAST_IMPORTANCE, _MOST_WATCHED = 0.01, 64
# Prediction looks up no more of a batch's values, which costs as much as encoding them.
MOST_LOOKUPS = 2048
# Drift takes this share of the usable values at least. Neighbouring rows are alike, as on a day
# when all flights are cancelled, so up to this many rows must lose all of theirs.
_LEAST_LOSS, _ROWS_ALIKE = 0.25, 100
_MOST_NAMED = 3
# Fewer values may all be new by chance.
FEWEST_VALUES = 50
# What a model knows of a column if it was saved without these.
UNKNOWN = dict.fromkeys(("unseen", "missing", "smallest", "largest"), math.nan)


def mattering(importances: np.ndarray) -> list[int]:
    """The columns' positions, from the most important down."""
    order = np.argsort(-importances, kind="stable")[:_MOST_WATCHED]
    least = min(_LEAST_IMPORTANCE, 0.5 / len(importances))
    return list(order[importances[order] >= least].tolist())


@dataclass
class Counts:
    """Of one column's cells. If only some were `looked_up`, `unseen` is scaled up to all."""

    rows: int = 0
    missing: int = 0
    out_of_range: int = 0
    looked_up: int = 0
    unseen: float = 0
    example: str = ""

    def add(self, other: "Counts") -> None:
        for name in ("rows", "missing", "out_of_range", "looked_up", "unseen"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.example = self.example or other.example

    @property
    def shares(self) -> dict[str, float]:
        """`missing` is of the rows, and the others of the values that are there."""
        n_values = max(self.rows - self.missing, 1)
        return {
            "unseen": self.unseen / n_values,
            "out_of_range": self.out_of_range / n_values,
            "missing": self.missing / max(self.rows, 1),
        }


@dataclass
class Watch:
    """Adds up the batches of one call, and then judges them together.

    Attributes
    ----------
    usual : for each column, the keys of `UNKNOWN`; empty in an older model
    positions : of the columns to count
    """

    schema: Schema
    linear: LinearModel | None
    usual: Sequence[dict[str, float]]
    positions: Sequence[int]
    most_lookups: int | None = None
    counts: dict[int, Counts] = field(default_factory=dict)

    def see(self, batch: pa.RecordBatch, roles: Roles, where: str) -> None:
        for at in self.positions:
            self.add([{at: self._count(at, roles.feature(batch, at), where)}])

    def add(self, others: Iterable[dict[int, Counts]]) -> None:
        for other in others:
            for at, counts in other.items():
                self.counts.setdefault(at, Counts()).add(counts)

    def _usual(self, at: int) -> dict[str, float]:
        return self.usual[at] if self.usual else UNKNOWN

    def _term(self, at: int) -> TextTerm | VectorTerm | None:
        """What knows the column's values, unless they are categories that mostly repeat."""
        if self.linear is None or at in self.schema.closed_columns:
            return None
        pairs = zip(self.linear.terms, self.linear.positions, strict=True)
        return next(
            (t for t, own in pairs if own == at and isinstance(t, TextTerm | VectorTerm)), None
        )

    def _count(self, at: int, array: pa.Array, where: str) -> Counts:
        column, term, counts = self.schema.columns[at], self._term(at), Counts(len(array))
        if column.family and at not in self.schema.categories and term is None:
            ends = np.array([self._usual(at)[end] for end in ("smallest", "largest")])
            low, high = (ends - getattr(column, "origin", 0)).astype(np.float32)
            with np.errstate(over="ignore"):
                numbers = column.encode(array, where).astype(np.float32, copy=False)
            counts.missing = int(np.count_nonzero(np.isnan(numbers)))
            counts.out_of_range = int(np.count_nonzero((numbers < low) | (numbers > high)))
            return counts
        present = np.flatnonzero(values.by_value(array, _is_present, null=False))
        counts.missing = len(array) - len(present)
        if not len(present) or not (term or at in self.schema.categories):
            return counts
        few = present
        if self.most_lookups and len(present) > self.most_lookups:
            few = np.random.default_rng(0).choice(present, self.most_lookups, replace=False)
        cells = array if len(few) == len(array) else array.take(few)
        is_new = term.is_unseen(cells, where) if term else ~(column.encode(cells, where) >= 0)
        counts.looked_up, counts.unseen = len(few), float(is_new.mean() * len(present))
        if is_new.any():
            counts.example = values.first_value(cells.slice(int(is_new.argmax()), 1))
        return counts

    def _problem(self, at: int, where: str = "") -> str | None:
        """Describe the share that has risen too far, if any has."""
        counts, usual = self.counts.get(at, Counts()), self._usual(at)
        column, closed = self.schema.columns[at], self.schema.closed_columns.get(at)
        start, shares = f"Column {column.name!r} in {where}", counts.shares
        if _has_lost(share := shares["missing"], usual["missing"], counts.rows):
            return f"{start} is {share:.0%} missing, against {usual['missing']:.0%} in the fit."
        n_numbers = (counts.rows - counts.missing) * (type(column) is Number)  # not later dates
        if _has_lost(share := shares["out_of_range"], 0, n_numbers):
            ends = "{smallest:g} to {largest:g}".format(**usual)
            return f"{start} has {share:.0%} of its values outside {ends}."
        has_lost = _has_lost(share := shares["unseen"], usual["unseen"], counts.looked_up)
        # This also holds where the usual share is unknown.
        is_surprise = counts.looked_up >= FEWEST_VALUES and not usual["unseen"] > 0.5
        if closed and share == 1 and (has_lost or is_surprise):
            return all_new(closed, where, counts.example)
        if has_lost and (closed or self._term(at)):
            return (
                f"{start} has {share:.0%} unseen values, against {usual['unseen']:.0%} in the fit, "
                f"such as {counts.example}."
            )
        return None

    @property
    def drifted(self) -> list[str]:
        return [self.schema.names[at] for at in filter(self._problem, self.positions)]

    def warn(self, where: str) -> None:
        if problems := [found for at in self.positions if (found := self._problem(at, where))]:
            if (n_more := len(problems) - _MOST_NAMED) > 0:
                problems[_MOST_NAMED:] = [f"{n_more} more column(s) have drifted."]
            fix = "Expect worse predictions. Write the values as in training, or fit afresh."
            warn(" ".join([*problems, fix]), DriftWarning)

    def report(self, importances: np.ndarray) -> pd.DataFrame:
        """All shares here are of the rows."""
        records, matters = [], set(mattering(importances))
        for at in self.positions:
            counts, usual = self.counts[at], self._usual(at)
            records.append(
                {
                    "unseen": counts.unseen / counts.rows,
                    "missing": counts.missing / counts.rows,
                    "out_of_range": counts.out_of_range / counts.rows if self.usual else math.nan,
                    "expected_unseen": usual["unseen"] * (1 - usual["missing"]),
                    "expected_missing": usual["missing"],
                    "importance": importances[at],
                    "drifted": at in matters and self._problem(at) is not None,
                    "example": counts.example,
                }
            )
        names = self.schema.names if self.schema.is_named else self.positions
        return pd.DataFrame(records, pd.Index(names, name="column"))


def all_new(column: Category, where: str, example: str) -> str:
    return (
        f"Column {column.name!r} in {where} has no value that occurs in training, so it counts as "
        f"missing. It has {example} where training has {values.first_value(column.categories)}."
    )


def _has_lost(share: float, usual: float, n_cells: int) -> bool:
    """Whether far fewer of these cells are usable than `usual` would leave."""
    expected = n_cells * (1 - usual)
    if not expected >= FEWEST_VALUES:  # or unknown
        return False
    needed = min(1, max(_LEAST_LOSS, math.sqrt(_ROWS_ALIKE / expected)))
    return 1 - share <= (1 - needed) * (1 - usual)


def _is_present(array: pa.Array) -> np.ndarray:
    """Empty texts and vectors are as good as missing."""
    array = values.decoded(array)
    if array.type == pa.large_string():
        return np.asarray(pc.binary_length(array).fill_null(0)) > 0
    if values.is_vectors(array):
        return vectors.lengths_of(array) > 0
    return np.asarray(array.is_valid())
