"""How a column feeds the linear model: as text, as categories, as a number or as a vector.

A term is made for a column, `learned` from a sample of its `cells`, and then turns cells into bags.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DataError

from .._data import values, vectors
from .._data.kinds import categories
from .._data.kinds.column import Column
from .._kernels.text import hash_table, look_up
from .._utils.threads import ordered_map
from . import tokens
from .bags import Bags

# So nothing that only one row has is kept in the model.
_FEWEST_ROWS_A_TOKEN = 2
# In standard deviations, so that one wild number cannot decide a row.
LARGEST_COMPONENT = 8
# A vector this many times as far from the median as most are does not count for the moments.
_WILD = 10
# About that of one token of a short text. With more, rare categories are learned by heart.
CATEGORY_VALUE = 0.25
_ROWS_AN_INTERVAL, _MOST_INTERVALS, _N_RUNS = 8, 4096, 32


def _commonest(rows: np.ndarray, most: int) -> np.ndarray:
    """Their positions, commonest first, which keeps the weights in most use together."""
    return np.argsort(-rows, kind="stable")[: min(most, int((rows >= _FEWEST_ROWS_A_TOKEN).sum()))]


@dataclass(frozen=True)
class TextTerm:
    """A text's tokens have one value, and its square adds up to 1 over them."""

    kind: ClassVar[str] = "text"
    column: Column
    names: Sequence[str] = ()
    tokeniser: int = tokens.VERSION

    def cells(self, array: pa.Array, where: str) -> pa.Array:
        name = self.column.name
        family = values.family_of(array, f"Column {name!r} in {where}")
        if family is None:
            return pa.repeat(pa.scalar(b"", pa.large_binary()), len(array))
        if family != values.TEXT:
            raise DataError(
                f"Column {name!r} was text in training but is {family} in {where} (first value "
                f"{values.first_value(array)}). Convert it to the type of training."
            )
        # Each of Arrow's calls would take a fiftieth of the time for one row.
        plain = array if array.type == pa.large_string() else values.decoded(array)
        texts = plain.view(pa.large_binary())
        texts = texts.fill_null(b"") if texts.null_count else texts
        is_short = texts.get_total_buffer_size() <= tokens.MOST_BYTES
        return texts if is_short else pc.binary_slice(texts, 0, tokens.MOST_BYTES)

    def learned(self, cells: pa.Array, most: int, threads: int) -> tuple["TextTerm", Bags]:
        texts, rows = cells.value_counts().flatten()
        found = tokens.count(texts, rows.to_numpy().astype(np.int32), self.tokeniser, threads)
        spans = found.spans[_commonest(found.rows, most)]
        term = replace(self, names=tokens.names_of(found.chars, spans))
        return term, term.bags(cells, threads)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = tokens.hashes_of(self.names)
        return hash_table(hashes), hashes

    def numbers_of(self, hashes: np.ndarray) -> np.ndarray:
        """Find each token's position in `names`, or -1."""
        return np.asarray(look_up(*self._table, hashes))

    def _looked_up(self, texts: pa.Array, threads: int) -> Iterator[np.ndarray]:
        """Give the texts' known tokens, how many each has of those, and how many of all."""

        def of_piece(piece: slice) -> tuple[np.ndarray, ...]:
            found = tokens.tokenise(texts[piece], self.tokeniser)
            numbers = self.numbers_of(found.hashes)
            known = np.flatnonzero(numbers >= 0)
            return numbers[known], np.diff(known.searchsorted(found.edges)), np.diff(found.edges)

        by_piece = ordered_map(of_piece, tokens.pieces(texts), threads)
        return map(np.concatenate, zip(*by_piece, strict=True))

    def bags(self, cells: pa.Array, threads: int = 1) -> Bags:
        distinct = cells.dictionary_encode()
        numbers, sizes, _ = self._looked_up(distinct.dictionary, threads)
        value = np.maximum(sizes, 1).astype(np.float32) ** np.float32(-0.5)
        return Bags.of(sizes, numbers, value.repeat(sizes), distinct.indices.to_numpy())

    def is_unseen(self, array: pa.Array, where: str) -> np.ndarray:
        """Whether most of a text's tokens are new, as in another language or a code."""
        _, n_known, n_tokens = self._looked_up(self.cells(array, where), threads=1)
        return np.asarray(2 * n_known <= n_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"names": self.names, "tokeniser": self.tokeniser}


@dataclass(frozen=True)
class CategoryTerm:
    """One token for the whole value. `codes` are the column's, of the categories that have one."""

    kind: ClassVar[str] = "category"
    column: categories.Category
    codes: Sequence[int] = ()

    @property
    def names(self) -> Sequence[str]:
        return list(self.column.categories.take(pa.array(self.codes, pa.int64())).to_pylist())

    def cells(self, array: pa.Array, where: str) -> pa.Array:
        return pa.array(np.fmax(self.column.encode(array, where), -1).astype(np.int32))

    def learned(self, cells: pa.Array, most: int, threads: int) -> tuple["CategoryTerm", Bags]:
        rows = np.bincount(cells.to_numpy() + 1)[1:]
        term = replace(self, codes=_commonest(rows, most).tolist())
        by_code = term.bags(pa.array(np.arange(-1, len(rows))))  # few bags stay in the cache
        return term, by_code._replace(of_rows=cells.to_numpy().reshape(-1, 1) + 1)

    @cached_property
    def _token_of_code(self) -> np.ndarray:
        """With one more entry at the end, for the code -1."""
        table = np.full(len(self.column.categories) + 1, -1, np.int32)
        table[list(self.codes)] = np.arange(len(self.codes))
        return table

    def bags(self, cells: pa.Array) -> Bags:
        found = self._token_of_code[cells.to_numpy()]
        known = found[found >= 0]
        value = np.full(len(known), CATEGORY_VALUE, np.float32)
        return Bags.of(found >= 0, known, value, np.arange(len(cells)))

    def to_json(self) -> dict[str, Any]:
        return {"codes": self.codes}


@dataclass(frozen=True)
class NumberTerm:
    """Two tokens: the number's interval, and a run of those. A recurring amount is like a name."""

    kind: ClassVar[str] = "number"
    column: Column
    # The lowest value of each interval but the first.
    edges: Sequence[float] = field(default=(), repr=False)

    @property
    def names(self) -> Sequence[str]:
        return [""] * (len(self.edges) + 1 + _N_RUNS)

    def cells(self, array: pa.Array, where: str) -> pa.Array:
        return pa.array(np.asarray(self.column.encode(array, where), np.float32))

    def learned(self, cells: pa.Array, most: int, threads: int) -> tuple["NumberTerm", Bags]:
        numbers = np.sort(cells.to_numpy())
        numbers = numbers[~np.isnan(numbers)]
        step = max(_ROWS_AN_INTERVAL, len(numbers) // max(min(most, _MOST_INTERVALS), 1))
        term = replace(self, edges=np.unique(numbers[step::step]).tolist())
        return term, term.bags(cells)

    @cached_property
    def by_interval(self) -> tuple[np.ndarray, Bags]:
        """The edges, and the bag of each interval. An empty one for missing numbers comes last."""
        n_intervals = len(self.edges) + 1
        own = np.arange(n_intervals)
        pairs = np.column_stack([own, n_intervals + own * _N_RUNS // n_intervals]).ravel()
        sizes = np.append(np.full(n_intervals, 2), 0)
        bags = Bags.of(sizes, pairs, np.full(len(pairs), CATEGORY_VALUE), own)
        return np.array(self.edges, np.float32), bags

    def bags(self, cells: pa.Array) -> Bags:
        (edges, bags), numbers = self.by_interval, cells.to_numpy()
        found = np.where(np.isnan(numbers), len(edges) + 1, edges.searchsorted(numbers, "right"))
        return bags._replace(of_rows=found.astype(np.int32).reshape(-1, 1))

    def to_json(self) -> dict[str, Any]:
        return {"edges": self.edges}


@dataclass(frozen=True)
class VectorTerm:
    """A token for each component. Its value is standardised, and 0 where it is missing."""

    kind: ClassVar[str] = "vector"
    column: Column
    width: int
    means: Sequence[float] = field(default=(), repr=False)
    deviations: Sequence[float] = field(default=(), repr=False)

    @property
    def names(self) -> Sequence[str]:
        return list(map(str, range(self.width)))

    def cells(self, array: pa.Array, where: str) -> pa.Array:
        matrix = vectors.as_matrix(array, self.width, self.column.name, where)
        return pa.FixedSizeListArray.from_arrays(matrix.ravel(), self.width)

    def _matrix(self, cells: pa.Array) -> np.ndarray:
        return np.asarray(cells.flatten()).reshape(-1, self.width)

    def learned(self, cells: pa.Array, most: int, threads: int) -> tuple["VectorTerm", Bags]:
        few = self._matrix(cells)[:: 1 + len(cells) // 2**13].astype(np.float64)
        present = np.ma.masked_invalid(few)
        centre = np.ma.median(present[:: 1 + len(few) // 256], axis=0)
        distances = abs(present - centre).mean(axis=1)
        is_wild = distances > _WILD * np.ma.median(distances[distances > 0])
        present[is_wild.filled(False)] = np.ma.masked
        means, spread = present.mean(axis=0).filled(0), present.std(axis=0).filled(0)
        # Encoders have components that hold only rounding errors.
        deviations = np.maximum(spread, max(1e-3 * np.median(spread), 1e-30))
        term = replace(self, means=means.tolist(), deviations=deviations.tolist())
        return term, term.bags(cells)

    @cached_property
    def _moments(self) -> np.ndarray:
        return np.array([self.means, self.deviations], np.float32)

    def bags(self, cells: pa.Array) -> Bags:
        with np.errstate(over="ignore"):
            scores = self._matrix(cells) - self._moments[0]
            scores /= self._moments[1]
        scores.clip(-LARGEST_COMPONENT, LARGEST_COMPONENT, out=scores)
        scores[np.isnan(scores)] = 0
        scores *= np.float32(self.width**-0.5)
        components = np.tile(np.arange(self.width, dtype=np.int32), len(cells))
        sizes = np.full(len(cells), self.width)
        return Bags.of(sizes, components, scores.ravel(), np.arange(len(cells)))

    def is_unseen(self, array: pa.Array, where: str) -> np.ndarray:
        """Whether a vector is too far from training's mean, or too near, as another encoder's."""
        scores = self.bags(self.cells(array, where)).values.reshape(-1, self.width)
        mean_square = np.square(scores).sum(axis=1)  # 1 on average in training
        return np.asarray((mean_square > 2) | (mean_square < 0.25))

    def to_json(self) -> dict[str, Any]:
        return {"width": self.width, "means": self.means, "deviations": self.deviations}


Term = TextTerm | CategoryTerm | NumberTerm | VectorTerm
TERMS: dict[str, Any] = {
    kind.kind: kind for kind in (TextTerm, CategoryTerm, NumberTerm, VectorTerm)
}
