"""Copies of a row become that one row, with the weight of them all.

So nothing that a fit learns or scores can take a copy for new evidence. Copies may differ in their
weight and row number. Where the columns have few values, equal rows are separate events, and stay.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xgbgpu_connectors.frames import matrices

from .._backends.base import Session
from . import names, values, vectors
from .block import Block
from .profile import ColumnProfile, Profile
from .spool import Spool

# The driver compares about this many rows at a time.
_ROWS_AT_ONCE = 2**22
# A class with fewer distinct rows does not show whether rows repeat by chance.
_FEWEST_TO_JUDGE = 20
# A row that occurs over this many times as often as is usual in its class is a recurring event.
_MOST_TIMES, _MOST_COPIES = 4, 2**16


def row_hashes(block: Block, columns: Iterable[str], exact: Collection[str] = ()) -> np.ndarray:
    """Add up a hash of each cell. The columns in `exact` are categories, which floats may round."""
    hashes, roles = np.zeros(len(block), np.uint64), block.roles
    for name in columns:
        if roles.matrix_width and name in roles.features:
            own = _of_matrix(matrices.from_batch(block.batch(), roles.matrix_width))
        elif (family := values.family_of(array := block.column(name), f"Column {name!r}")) is None:
            continue
        elif family == values.VECTOR:
            own = _of_matrix(vectors.as_matrix(array, vectors.width_of(array), name, block.where))
        elif family in (values.TEXT, values.BYTES) or name in exact or hasattr(array, "dictionary"):
            own = names.hashes(array)
        else:
            own = _bits(values.as_numbers(array))
        own *= np.uint64(0x9E3779B97F4A7C15 + 2 * block.stored.schema.get_field_index(name))
        own ^= own >> np.uint64(29)
        hashes += own * np.uint64(0xBF58476D1CE4E5B9)
    return hashes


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


def merge_copies(session: Session, spool: Spool, profile: Profile, key: str | None) -> Spool:
    """Keep the first of each row's copies, with the weight of them all. They agree in `key`."""
    numbering = [
        name
        for name, column in profile.columns.items()
        if column.is_integer and name in spool.roles.features and name != key
        if column.largest - column.smallest + 1 == column.n_numbers == len(spool)
    ]
    n_shards = -(-len(spool) // _ROWS_AT_ONCE)

    def gathered(shard: int, *attributes: str) -> list[np.ndarray]:
        def of_block(block: Block) -> list[np.ndarray]:
            hashes = block.hashes - row_hashes(block, numbering)
            is_own = (hashes >> 32) * n_shards >> 32 == shard
            own = block.take(is_own) if attributes else None
            return [hashes[is_own], *(getattr(own, name) for name in attributes)]

        return spool.gather(session, of_block)

    [hashes] = gathered(0)
    if np.diff(np.sort(hashes)).all():
        return spool
    merged = np.empty(len(spool), np.float32)  # NaN for the rows to leave out
    for shard in range(n_shards):
        hashes, ids, codes, weights = gathered(shard, "ids", "codes", "weights")
        group = pd.factorize(hashes)[0]
        sizes, is_first = np.bincount(group), np.diff(np.maximum.accumulate(group), prepend=-1) > 0
        if shard == 0:
            others = [each for name, each in profile.columns.items() if name not in numbering]
            if not (most := _most_copies(sizes, codes[is_first], len(spool.classes), others)).any():
                return spool
        sums = np.where(is_first, np.bincount(group, weights)[group], np.nan)
        merged[ids] = np.where(sizes[group] <= most[codes], sums, weights)
    return spool.noting(merged[part.first :][: part.n_rows] for part in spool.parts).select(
        session, lambda block: [replace(block, new_weights=block.note).take(block.note >= 0)]
    )[0]


def _most_copies(
    sizes: np.ndarray, codes: np.ndarray, n_classes: int, columns: Collection[ColumnProfile]
) -> np.ndarray:
    """Find, by class, how often a row may occur and still be taken for copies of one.

    `sizes` and `codes` are of the distinct rows. Chance repeats some rows far more than others,
    while a join or an oversampler repeats all of a class's rows about equally.
    """
    has_numbers = any(column.n_numbers for column in columns)
    has_dates = any(column.is_date for column in columns)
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
