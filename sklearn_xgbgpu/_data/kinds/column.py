"""What every kind of column does, and the simple kinds."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError

from .. import values, vectors
from ..profile import ColumnProfile


@dataclass(frozen=True)
class Column:
    """One input column, as training found it. It gives the trees one feature and any derived ones.

    A kind needs a `kind` and `claim`, and overrides what differs from a plain number. Its fields
    are saved in the model, so they must be JSON unless it overrides `to_json` and `from_json`.

    Attributes
    ----------
    kind : its name in a model file
    family : the type of its cells, from `values`; None if the trees ignore it
    """

    kind: ClassVar[str]
    name: str
    family: str | None = None

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> "Column | None":
        """Make the column if the training rows are of this kind, as far as `named_as` allows.

        The distinct values of text are in `profile.categories`.
        """
        return None

    @property
    def derived_names(self) -> tuple[str, ...]:
        return ()

    @property
    def missing(self) -> float:
        """Its feature where it has no value."""
        return np.nan

    def features(self, array: pa.Array, where: str) -> Iterable[np.ndarray]:
        """Give its own feature and then the derived ones, each (rows,)."""
        yield (encoded := self.encode(array, where))
        yield from self.derive(encoded)

    def encode(self, array: pa.Array, where: str) -> np.ndarray:
        """Check the cells' type, and give its own feature. `where` names the rows in errors."""
        family = self.family and values.family_of(array, f"Column {self.name!r} in {where}")
        if family not in (None, self.family) and values.decoded(array).is_valid().true_count:
            array, family = self.converted(array, str(family), where), self.family
        if family is None or family != self.family:
            return np.full(len(array), self.missing, np.float32)
        return self.numbers(array, where)

    def converted(self, array: pa.Array, family: str, where: str) -> pa.Array:
        """Turn cells of another family into its own, or refuse them."""
        raise DataError(
            f"Column {self.name!r} was {self.family} in training but is {family} in {where} "
            f"(first value {values.first_value(array)}). Convert it to the type of training."
        )

    def numbers(self, array: pa.Array, where: str) -> np.ndarray:
        """Give its own feature for cells of its family, which may be a dictionary array."""
        return values.as_numbers(array)

    def derive(self, encoded: np.ndarray) -> Iterable[np.ndarray]:
        """Give the features of `derived_names`, from its own before that becomes float32."""
        return ()

    def encode_cell(self, cell: Any) -> float | None:
        """Give its own feature for one Python value, quickly. None leaves that to `encode`."""
        return None

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind} | {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        found = {each.name: stored[each.name] for each in fields(cls)}
        found |= {name: tuple(value) for name, value in found.items() if isinstance(value, list)}
        return cls(**found)


@dataclass(frozen=True)
class Number(Column):
    """A number, or a duration or a time of day in seconds."""

    kind = "number"

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> Column | None:
        is_numbers = profile.n_numbers and profile.categories is None
        return cls(name, profile.family) if is_numbers else None

    def encode_cell(self, cell: Any) -> float | None:
        is_plain = type(cell) in (float, int, bool) and self.family == values.NUMBER
        return float(cell) if is_plain and abs(cell) < 2**63 else None


@dataclass(frozen=True)
class Ignored(Column):
    """A column that says nothing about later rows: it was empty, or is an ID."""

    kind = "ignored"

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> Column | None:
        return cls(name)

    @property
    def missing(self) -> float:
        """A single NaN would double the size of XGBoost's matrix."""
        return -1

    def encode_cell(self, cell: Any) -> float | None:
        return self.missing


@dataclass(frozen=True)
class Groups(Ignored):
    """The column of `validation_by_group`, which later rows need not have."""

    kind = "groups"


@dataclass(frozen=True)
class Text(Ignored):
    """Free text, which only the linear start reads. A text that repeats is a `Category` too."""

    kind = "text"

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> Column | None:
        is_free = profile.is_uncounted or (profile.has_words and profile.is_open)
        return cls(name) if profile.is_text and is_free else None


@dataclass(frozen=True)
class Vector(Ignored):
    """Lists of `width` numbers, for the linear start. Those of a short one are features too."""

    kind = "vector"
    width: int = 0

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> Column | None:
        return cls(name, width=profile.width) if profile.width else None

    @property
    def derived_names(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.width * (self.width <= vectors.WIDEST_FOR_TREES))))

    def features(self, array: pa.Array, where: str) -> Iterable[np.ndarray]:
        yield self.encode(array, where)
        if self.derived_names:
            yield from vectors.as_matrix(array, self.width, self.name, where).T

    def encode_cell(self, cell: Any) -> float | None:
        return None
