"""Exact copies of a row become that one row, with the weight of them all.

So nothing that a fit learns or scores can take a copy for new evidence. But where the columns
have few values, equal rows are separate events, and they stay.
"""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sklearn_xgbgpu_connectors.frames import matrices

from .._backends.base import Session
from .._kernels.text import hash_spans
from . import names, values, vectors
from .block import Block, values_and_indices
from .profile import Profile
from .spool import Spool

# The driver compares about this many rows at a time.
_ROWS_AT_ONCE = 2**22
# A class with fewer distinct rows does not show whether rows repeat by chance.
_FEWEST_TO_JUDGE = 20
# A row that occurs over this many times as often as is usual in its class is a recurring event.
_MOST_TIMES, _MOST_COPIES = 4, 2**16 - 1


def row_hashes(block: Block, exact: Collection[str]) -> np.ndarray:
    """Hash each row's cells. The columns in `exact` are categories, which floats might round."""
    hashes, roles = np.zeros(len(block), np.uint64), block.roles
    for name, array in zip(block.stored.schema.names, block.stored.columns, strict=True):
        if roles.matrix_width and name in roles.features:
            own = _of_matrix(matrices.from_batch(block.stored, roles.matrix_width))
        elif (family := values.family_of(array, f"Column {name!r}")) is None:
            own = np.zeros_like(hashes)
        elif family == values.VECTOR:
            own = _of_matrix(vectors.as_matrix(array, vectors.width_of(array), name, block.where))
        elif family in (values.TEXT, values.BYTES) or name in exact or hasattr(array, "dictionary"):
            own = value_hashes(array)
        else:
            own = _bits(values.as_numbers(array))
        hashes += own
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def value_hashes(array: pa.Array) -> np.ndarray:
    """Hash categories, alike for equal values of any type. A null gives 0."""
    distinct, indices = values_and_indices(array)
    text = names.as_text(distinct)
    _, offsets, data = (np.frombuffer(each or b"", np.uint8) for each in text.buffers())
    edges = offsets[: len(offsets) // 8 * 8].view(np.int64)[text.offset :][: len(text) + 1]
    hashes = pd.util.hash_array(hash_spans(data, np.column_stack([edges[:-1], edges[1:]])))
    return np.asarray(np.append(hashes * np.asarray(text.is_valid()), np.uint64(0))[indices])


def _bits(numbers: np.ndarray) -> np.ndarray:
    bits = np.add(numbers, 0, dtype=np.float64).view(np.uint64)  # adding turns -0 into 0
    bits ^= (bits >> np.uint64(32)) + np.uint64(1)
    bits[numbers != numbers] = 0
    return np.asarray(bits)


def _of_matrix(matrix: matrices.Matrix) -> np.ndarray:
    if not sparse.issparse(matrix):
        return np.asarray(_bits(matrix) @ pd.util.hash_array(np.arange(1, matrix.shape[1] + 1)))
    cells = _bits(matrix.data) * pd.util.hash_array(matrix.indices.astype(np.int64) + 1)
    return np.diff(np.append(np.uint64(0), cells.cumsum())[matrix.indptr])


def merge_copies(session: Session, spool: Spool, profile: Profile) -> Spool:
    """Keep the first of each row's copies, with their count as a factor on its weight."""
    n_shards, counts, most = -(-len(spool) // _ROWS_AT_ONCE), np.zeros(0, np.uint16), None
    for shard in range(n_shards):
        hashes, ids, codes = spool.gather(session, _of_shard(shard, n_shards))
        group = pd.factorize(hashes)[0]
        sizes = np.bincount(group)
        if most is None and len(sizes) == len(group):
            return spool
        is_first = np.diff(np.maximum.accumulate(group), prepend=-1) > 0
        if most is None:
            most = _most_copies(sizes, codes[is_first], len(spool.classes), profile)
            if not most.any():
                return spool
            counts = np.ones(len(spool), np.uint16)
        is_merged = sizes[group] <= most[codes]
        counts[ids[is_merged]] = (sizes[group] * is_first)[is_merged]
    notes = [counts[part.first : part.first + part.n_rows] for part in spool.parts]
    return spool.select(session, lambda block, own: [own], notes)[0]


def _of_shard(shard: int, n_shards: int) -> Callable[[Block], tuple[np.ndarray, ...]]:
    def of_block(block: Block) -> tuple[np.ndarray, ...]:
        own = (hashes := block.hashes) % np.uint64(n_shards) == shard
        return hashes[own], block.ids[own], block.codes[own]

    return of_block


def _most_copies(
    sizes: np.ndarray, codes: np.ndarray, n_classes: int, profile: Profile
) -> np.ndarray:
    """Find, by class, how often a row may occur and still be taken for copies of one.

    `sizes` and `codes` are of the distinct rows. Chance repeats some rows far more than others,
    while a join or an oversampler repeats all of a class's rows about equally.
    """
    has_numbers = any(column.n_numbers for column in profile.columns.values())
    has_dates = any(column.is_date for column in profile.columns.values())
    n_distinct = np.bincount(codes, minlength=n_classes)
    largest = sizes[codes == n_distinct.argmax()]
    base = np.bincount(largest).argmax()
    # Amounts and dates make it unlikely that rows are equal by chance.
    is_even = np.mean(largest == base) >= (0.5 if has_numbers else 0.75)
    if len(largest) < _FEWEST_TO_JUDGE or not is_even or (base > _MOST_TIMES and not has_dates):
        return np.zeros(n_classes)
    if has_dates:
        return np.full(n_classes, _MOST_COPIES)  # what recurs does so on other days
    quartiles = pd.Series(sizes).groupby(codes).quantile(np.array([0.25, 0.5, 0.75])).unstack()
    low, middle, high = quartiles.reindex(range(n_classes), fill_value=1).to_numpy().T
    is_even, shows_it = high <= 2 * low + 2, n_distinct >= _MOST_TIMES
    # A class of one rent is no sign of oversampling, unless larger classes have such signs.
    usual = np.where(is_even & (shows_it | (is_even & shows_it & (low > base)).any()), middle, base)
    return np.asarray(np.minimum(_MOST_TIMES * (np.maximum(usual, base) + 1), _MOST_COPIES))
