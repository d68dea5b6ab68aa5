"""Orders for columns of many categories.

XGBoost sorts a node's categories by their own gradients. With thousands of them that always looks
like a good split, even on noise, and it is slow. Such a column is given to XGBoost as numbers
instead: its alphabetical position, and its positions when sorted by the classes that it favours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import add

import numpy as np
from scipy import sparse

from .._backends.base import Session
from .._planning.parameters import FEWEST_CLASSES_TO_SHARE
from .block import Block
from .kinds.categories import FEWEST_ROWS_A_CATEGORY, Category, RankedCategory
from .kinds.column import Column, Ignored
from .profile import MANY_CATEGORIES
from .spool import Spool

# Without splits on sets, a few thresholds can still single out any of this many categories.
FEW_CATEGORIES = 32


def with_ranks(
    session: Session, training: Spool, columns: Sequence[Column], has_category_splits: bool
) -> tuple[Column, ...]:
    """Rank the columns of many categories, by the classes of their training rows."""
    most = MANY_CATEGORIES if has_category_splits else FEW_CATEGORIES
    large = {
        at: c for at, c in enumerate(columns) if type(c) is Category and len(c.categories) > most
    }
    prefers_sets = has_category_splits and len(training.classes) < FEWEST_CLASSES_TO_SHARE
    pairs = count_pairs(session, training, large)
    return tuple(
        _ranked(large[at], pairs.pop(at), prefers_sets) if at in large else column
        for at, column in enumerate(columns)
    )


def count_pairs(
    session: Session, spool: Spool, columns: Mapping[int, Category]
) -> dict[int, sparse.csr_array]:
    """Count, for the columns at these positions, the rows with weight by category and class."""

    def count(block: Block) -> list[sparse.csc_array]:
        found, classes = [], np.arange(len(block.classes) + 1, dtype=np.int64) << 32
        of_rows = np.where(block.weights > 0, classes[block.codes], -(2**32))
        for position, column in columns.items():
            category = np.fmax(column.encode(block.feature(position), block.where), -1)
            pairs, rows = np.unique(of_rows | category.astype(np.int64), return_counts=True)
            starts = pairs.searchsorted(classes).astype(np.int32)  # what is left out is negative
            cells = (each[starts[0] :].astype(np.int32) for each in (rows, pairs))
            shape = len(column.categories), len(block.classes)
            found.append(sparse.csc_array((*cells, starts - starts[0]), shape))
        return found

    totals = spool.reduce(session, count, lambda *both: list(map(add, *both))) if columns else []
    return {position: each.tocsr() for position, each in zip(columns, totals, strict=True)}


def _ranked(column: Category, pairs: sparse.csr_array, prefers_sets: bool) -> Column:
    kept = np.flatnonzero(pairs.sum(axis=1) >= FEWEST_ROWS_A_CATEGORY)
    if not len(kept):
        return Ignored(column.name)
    shares, pairs = pairs.sum(axis=0) / pairs.data.sum(), pairs[kept]
    code, counts, starts, rows = pairs.indices, pairs.data, pairs.indptr[:-1], pairs.sum(axis=1)
    # A rank is made from the rows' own labels. Unless its category has rows enough for the signal
    # to outweigh that leak, the trees would trust it far too much.
    agreeing = np.add.reduceat(counts * (counts - 1.0), starts) / (rows - 1)
    by_chance = shares @ shares
    signal = (agreeing.sum() / rows.sum() - by_chance) / max(1 - by_chance, 1e-12)
    is_reliable, categories = rows * signal >= 1 - signal, column.categories.take(kept)
    # With few classes a rank has little to say, and splits on sets are cheap.
    if prefers_sets and rows @ is_reliable > rows.sum() / 2:
        return replace(column, categories=categories)

    def rank(favour: np.ndarray) -> np.ndarray:
        most = np.maximum.reduceat(favour, starts).repeat(np.diff(pairs.indptr))
        tops = np.flatnonzero(favour == most)
        top = tops[tops.searchsorted(starts)]
        purity = counts[top] / (rows + 1)
        return np.where(is_reliable, np.argsort(np.lexsort((purity, code[top]))), -1)

    # By the most common class, and by the class that is most over-represented.
    orders = [rank(counts), rank(counts / shares[code])] if is_reliable.any() else []
    ranks = np.array(orders, np.int32).reshape(-1, len(kept))
    return RankedCategory(column.name, column.family, categories, column.is_open, ranks=ranks)
