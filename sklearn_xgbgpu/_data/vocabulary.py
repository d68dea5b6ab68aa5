"""From a profile to a frozen schema, with an order for columns of many categories.

XGBoost sorts a node's categories by their own gradients. With thousands of them that always looks
like a good split, even on noise, and it is slow. Such a column is given to XGBoost as numbers
instead: its alphabetical position, and its positions when sorted by the classes that it favours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from sklearn_xgbgpu_connectors.source import Source

from .._backends.base import Session
from .._planning.parameters import FEWEST_CLASSES_TO_SHARE
from .block import Block
from .kinds.categories import FEWEST_ROWS_A_CATEGORY, Category, RankedCategory
from .kinds.column import Column, Ignored
from .profile import MANY_CATEGORIES
from .spool import Spool

# Without splits on sets, a few thresholds can still single out any of this many categories.
FEW_CATEGORIES = 32


def column_names(source: Source, features: Sequence[str]) -> list[str]:
    return list(map(str, range(source.matrix_width))) if source.matrix_width else list(features)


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
        _ranked(large[at], pairs[at].tocoo(), prefers_sets) if at in large else column
        for at, column in enumerate(columns)
    )


def count_pairs(
    session: Session, spool: Spool, columns: Mapping[int, Category]
) -> dict[int, sparse.csr_array]:
    """Count, for the columns at these positions, the rows with weight by category and class."""

    def count(block: Block) -> dict[int, sparse.csr_array]:
        found = {}
        for position, column in columns.items():
            category = column.encode(block.feature(position), block.where)
            counts = (block.weights > 0) & (category >= 0)
            cells = category[counts].astype(np.int32), block.codes[counts]
            shape = len(column.categories), len(spool.classes)
            found[position] = sparse.csr_array((np.ones(counts.sum()), cells), shape)
        return found

    if not columns:
        return {}
    return spool.reduce(
        session, count, lambda first, more: {at: first[at] + more[at] for at in first}
    )


def _ranked(column: Category, pairs: sparse.coo_array, prefers_sets: bool) -> Column:
    category, code, counts, n_classes = pairs.row, pairs.col, pairs.data, pairs.shape[1]
    rows = np.bincount(category, counts, len(column.categories))
    kept = np.flatnonzero(rows >= FEWEST_ROWS_A_CATEGORY)
    if not len(kept):
        return Ignored(column.name)
    shares = np.bincount(code, counts, n_classes) / counts.sum()
    # A rank is made from the rows' own labels. Unless its category has rows enough for the signal
    # to outweigh that leak, the trees would trust it far too much.
    agreeing = np.bincount(category, counts * (counts - 1.0), len(rows))[kept] / (rows[kept] - 1)
    by_chance = shares @ shares
    signal = (agreeing.sum() / rows[kept].sum() - by_chance) / max(1 - by_chance, 1e-12)
    is_reliable = rows[kept] * signal >= 1 - signal
    # With few classes a rank has little to say, and splits on sets are cheap.
    if prefers_sets and rows[kept] @ is_reliable > rows[kept].sum() / 2:
        return replace(column, categories=column.categories.take(kept))

    def rank(favour: np.ndarray) -> np.ndarray:
        by_favour = np.lexsort((code, -favour, category))
        top = by_favour[np.searchsorted(category[by_favour], kept)]
        purity = counts[top] / (rows[kept] + 1)
        return np.where(is_reliable, np.argsort(np.lexsort((purity, code[top]))), -1)

    # By the most common class, and by the class that is most over-represented.
    orders = [rank(counts), rank(counts / shares[code])] if is_reliable.any() else []
    ranks = np.array(orders, np.int32).reshape(-1, len(kept))
    categories = column.categories.take(kept)
    return RankedCategory(column.name, column.family, categories, column.is_open, ranks=ranks)
