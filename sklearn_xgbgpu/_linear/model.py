"""A fitted linear model, its margins, and its JSON in the model file."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from .._data.inputs import Roles
from .._data.schema import Schema
from .._kernels import linear as kernels
from .bags import Bags
from .terms import TERMS, Term, TextTerm, VectorTerm


class Weights(NamedTuple):
    """Tokens x classes, as compressed sparse rows."""

    values: np.ndarray
    classes: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Weights":
        """Take a matrix's values, rounded as a model file will round them."""
        values = matrix.data.astype(np.float32).astype(np.float16).astype(np.float32)
        return cls(values, matrix.indices.astype(np.uint16), matrix.indptr.astype(np.int64))

    def matrix(self, n_classes: int) -> sparse.csr_array:
        return sparse.csr_array(tuple(self), shape=(len(self.edges) - 1, n_classes))

    def add_margins(self, bags: Bags, first_token: int, margins: np.ndarray) -> None:
        """Add to rows x classes. The bags' tokens count from `first_token`."""
        kernels.add_margins(tuple(bags), first_token, tuple(self), margins)

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in self)


# The types of `Weights` in a file, and in memory.
_TYPES = ("<f2", np.float32), ("<u2", np.uint16), ("<u4", np.int64)


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Its margins are added to the booster's. The tokens of `weights` are the terms' in order.

    Attributes
    ----------
    positions : of each term's column in the schema
    gains : of each term, its part in the share of the log loss that the model saves
    budget : the most tokens that its sample could have
    """

    terms: tuple[Term, ...]
    positions: tuple[int, ...]
    gains: tuple[float, ...]
    weights: Weights
    n_classes: int
    budget: int

    @property
    def text_columns(self) -> list[str]:
        return [term.column.name for term in self.terms if isinstance(term, TextTerm)]

    @property
    def summary(self) -> str:
        """Each column once, as text if it is categories too."""
        kinds = {term.column.name: term.kind for term in reversed(self.terms)}
        return ", ".join(f"{name!r} as {kind}" for name, kind in reversed(kinds.items()))

    @cached_property
    def first_tokens(self) -> list[int]:
        return first_tokens(self.terms)

    @cached_property
    def most_rows(self) -> int:
        """How many to take at once."""
        widths = sum(term.width for term in self.terms if isinstance(term, VectorTerm))
        return min(2**13, 1 + 2**22 // (self.n_classes + widths))

    def arrays(self, batch: pa.RecordBatch, roles: Roles) -> list[pa.Array]:
        """The columns of the terms."""
        return [roles.feature(batch, position) for position in self.positions]

    def bags(self, arrays: Sequence[pa.Array], where: str) -> Iterator[tuple[Bags, int]]:
        """Term by term, with the number of its first token."""
        for term, array, first in zip(self.terms, arrays, self.first_tokens, strict=False):
            yield term.bags(term.cells(array, where)), first

    def margins(self, arrays: Sequence[pa.Array], where: str) -> np.ndarray:
        """Rows x classes."""
        margins = np.zeros((len(arrays[0]), self.n_classes), np.float32)
        for bags, first in self.bags(arrays, where):
            self.weights.add_margins(bags, first, margins)
        return margins

    def margins_by_term(self, arrays: Sequence[pa.Array], where: str) -> Iterator[np.ndarray]:
        for bags, first in self.bags(arrays, where):
            margins = np.zeros((len(arrays[0]), self.n_classes), np.float32)
            self.weights.add_margins(bags, first, margins)
            yield margins

    @cached_property
    def json(self) -> dict[str, Any]:
        """Kept, since every checkpoint has it."""
        stored = (
            base64.b64encode(array.astype(kind).data).decode()
            for array, (kind, _) in zip(self.weights, _TYPES, strict=True)
        )
        return {
            "terms": [
                {"kind": term.kind, "column": position, "gain": gain, **term.to_json()}
                for term, position, gain in zip(self.terms, self.positions, self.gains, strict=True)
            ],
            "weights": dict(zip(Weights._fields, stored, strict=True)),
            "budget": self.budget,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None, schema: Schema) -> "LinearModel | None":
        if stored is None:
            return None
        described = []
        for fields in map(dict, stored["terms"]):
            kind, position, gain = map(fields.pop, ("kind", "column", "gain"))
            described.append((TERMS[kind](schema.columns[position], **fields), position, gain))
        terms, positions, gains = zip(*described, strict=True)
        arrays = (
            np.frombuffer(base64.b64decode(stored["weights"][name]), in_file).astype(in_memory)
            for name, (in_file, in_memory) in zip(Weights._fields, _TYPES, strict=True)
        )
        return cls(terms, positions, gains, Weights(*arrays), len(schema.classes), stored["budget"])


def first_tokens(terms: Sequence[Term]) -> list[int]:
    """And then the number of all their tokens."""
    return list(np.cumsum([0, *(len(term.names) for term in terms)]).tolist())
