"""From a profile to a frozen schema, with an order for columns of many categories.

XGBoost sorts a node's categories by their own gradients. With thousands of them that always looks
like a good split, even on noise, and it is slow. Such a column is given to XGBoost as numbers
instead: its alphabetical position, and its positions when sorted by the classes that it favours.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Source

from .._backends.base import Session
from .._planning.parameters import FEWEST_CLASSES_TO_SHARE
from . import values
from .block import Block
from .kinds import column_for
from .kinds.categories import FEWEST_ROWS_A_CATEGORY, Category, RankedCategory
from .kinds.column import Column, Groups, Ignored, Number
from .profile import MANY_CATEGORIES, Profile
from .spool import Spool
from .value_counts import ValueCounts

# Without splits on sets, a few thresholds can still single out any of this many categories.
FEW_CATEGORIES = 32


def column_names(source: Source, features: Sequence[str]) -> list[str]:
    return list(map(str, range(source.matrix_width))) if source.matrix_width else list(features)


def plain_columns(names: Sequence[str], profile: Profile, ids: Collection[str]) -> list[Column]:
    """Give each column its kind, with no ranks yet. A sparse matrix's have no profile."""
    if not profile.columns:
        return [Number(name, values.NUMBER) for name in names]
    known: dict[Any, Column] = {name: Ignored(name) for name in ids}
    known[profile.roles.groups] = Groups(str(profile.roles.groups))
    return [known.get(name) or column_for(name, profile.columns[name]) for name in names]


def with_ranks(
    session: Session, training: Spool, columns: Sequence[Column], has_category_splits: bool
) -> tuple[Column, ...]:
    """Rank the columns of many categories, by the classes of their training rows."""
    most, n_classes = (
        MANY_CATEGORIES if has_category_splits else FEW_CATEGORIES,
        len(training.classes),
    )
    large = {
        position: column
        for position, column in enumerate(columns)
        if isinstance(column, Category) and len(column.categories) > most
    }

    def count(block: Block) -> dict[int, ValueCounts]:
        pairs = {position: ValueCounts() for position in large}
        for position, column in large.items():
            category = column.encode(block.feature(position), block.where)
            counts = (block.weights > 0) & ~np.isnan(category)
            keys = category[counts].astype(np.int64) * n_classes + block.codes[counts]
            pairs[position].add(pa.array(keys))
        return pairs

    def merge(
        first: dict[int, ValueCounts], more: dict[int, ValueCounts]
    ) -> dict[int, ValueCounts]:
        for position, pairs in more.items():
            first[position].update(pairs)
        return first

    counted = training.reduce(session, count, merge) if large else {}
    prefers_sets = has_category_splits and n_classes < FEWEST_CLASSES_TO_SHARE
    ranked = {
        at: _ranked(large[at], pairs, n_classes, prefers_sets) for at, pairs in counted.items()
    }
    return tuple(ranked.get(position, column) for position, column in enumerate(columns))


def _ranked(column: Category, pairs: ValueCounts, n_classes: int, prefers_sets: bool) -> Column:
    keys, counts = pairs.sorted()
    category, code = np.divmod(keys.cast(pa.int64()).to_numpy(), n_classes)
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
