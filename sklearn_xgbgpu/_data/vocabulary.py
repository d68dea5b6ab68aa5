"""From a profile to a frozen schema, with an order for columns of many categories.

XGBoost sorts a node's categories by their own gradients. With thousands of them that always looks
like a good split, even on noise, and it is slow. Such a column is given to XGBoost as numbers
instead: its alphabetical position, and its positions when sorted by the classes that it favours.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.source import Partition, Source

from .._backends.base import Session, Workspace
from .._planning.parameters import FEWEST_CLASSES_TO_SHARE
from .._utils.threads import ordered_map
from . import calendar, values, vectors
from .column import RANKS, Column
from .inputs import Input
from .profile import ColumnProfile, Profile
from .reading import Bookmark, Reader
from .schema import Schema
from .value_counts import ValueCounts

MANY_CATEGORIES = 256
# Without splits on sets, a few thresholds can still single out any of this many categories.
FEW_CATEGORIES = 32
# A category of one row counts as missing, which teaches the trees what to do with new ones.
FEWEST_ROWS_A_CATEGORY = 2


def column_names(source: Source, features: Sequence[str]) -> list[str]:
    return list(map(str, range(source.matrix_width))) if source.matrix_width else list(features)


def freeze_schema(
    session: Session,
    data: Input,
    profile: Profile,
    reader: Reader,
    marks: Sequence[Bookmark],
    has_category_splits: bool,
    text_columns: Collection[str],
    ignored: str | None,
) -> Schema:
    source = data.source
    columns = [
        _column(name, profile.columns[name], name in text_columns)
        if name in profile.columns
        else Column(name)
        for name in column_names(source, data.roles.features)
    ]
    columns = [Column(c.name, family=None) if c.name == ignored else c for c in columns]
    most = MANY_CATEGORIES if has_category_splits else FEW_CATEGORIES
    large = [c for c in columns if c.categories and len(c.categories) > most]
    if large:
        pairs = _pairs(session, source, reader, marks, large)
        n_classes = len(reader.classes)
        prefers_sets = has_category_splits and n_classes < FEWEST_CLASSES_TO_SHARE
        columns = [
            _ranked(c, pairs[c.name], n_classes, prefers_sets) if c.name in pairs else c
            for c in columns
        ]
    flags = source.is_named, source.is_sparse, has_category_splits, source.is_numbered
    return Schema(tuple(columns), reader.classes, *flags, formats=source.formats)


def grow_schema(
    session: Session,
    data: Input,
    profile: Profile,
    reader: Reader,
    marks: Sequence[Bookmark],
    earlier: Schema,
) -> Schema:
    """A warm start's, with the reader's classes and the categories that are new."""
    news = []
    for column, (name, own) in zip(earlier.columns, profile.columns.items(), strict=False):
        is_alike = own.family == column.family and not column.has_rounded_names
        if is_alike and column.categories and own.categories:
            seen, rows = own.categories.sorted()
            is_known = np.asarray(pc.is_in(seen, column.categories))
            if len(new := seen.filter(~is_known & (rows >= FEWEST_ROWS_A_CATEGORY))):
                news.append((column, Column(name, column.family, categories=new)))
    grown = {}
    if news:
        pairs = _pairs(session, data.source, reader, marks, [new for _, new in news])
        for column, new in news:
            ranked = _ranked(new, pairs[new.name], len(reader.classes), prefers_sets=False)
            grown[column.name] = _extended(column, ranked)
    columns = tuple(grown.get(column.name, column) for column in earlier.columns)
    return replace(earlier, columns=columns, classes=reader.classes)


def _extended(column: Column, new: Column) -> Column:
    """In a large column, new codes and ranks come first, beside the -1 that they have had.

    So the trees need only move their thresholds to treat them as before. Elsewhere they come last,
    which keeps XGBoost's sets of categories as they are.
    """
    if new.categories is None or new.ranks is None:
        return column
    if column.ranks is None:
        return replace(column, categories=pa.concat_arrays([column.categories, new.categories]))
    n_new = len(new.categories)
    first = new.ranks if len(new.ranks) else np.full((len(RANKS), n_new), -1, np.int32)
    moved = np.where(column.ranks < 0, -1, column.ranks + n_new)
    categories = pa.concat_arrays([new.categories, column.categories])
    return replace(column, categories=categories, ranks=np.hstack([first[: len(moved)], moved]))


def shifts(earlier: Schema, grown: Schema) -> np.ndarray:
    """(features,): how far `grow_schema` has moved the earlier codes and ranks up."""
    of_columns = [
        (len(now.categories or ()) - len(before.categories or ())) * before.is_large
        for before, now in zip(earlier.columns, grown.columns, strict=True)
    ]
    return np.array(of_columns)[grown.column_of_feature]


def _column(name: str, profile: ColumnProfile, is_text: bool) -> Column:
    if profile.family == values.VECTOR:
        is_short = profile.width <= vectors.WIDEST_FOR_TREES
        return Column(name, family=None, width=profile.width * is_short)
    if profile.is_uncounted or (is_text and profile.has_words and profile.is_open):
        return Column(name, family=None)
    if profile.categories is not None:
        categories = profile.categories.sorted()[0]
        return Column(name, profile.family, categories=categories, is_open=profile.is_open)
    if profile.family not in (values.DATE, values.ZONED_DATE) or np.isinf(profile.smallest):
        return Column(name, profile.family)
    parts = calendar.repeating_parts(profile.largest - profile.smallest, profile.has_times)
    return Column(name, profile.family, float(np.floor(profile.smallest)), calendar_parts=parts)


def _pairs(
    session: Session,
    source: Source,
    reader: Reader,
    marks: Sequence[Bookmark],
    columns: Sequence[Column],
) -> dict[str, ValueCounts]:
    pairs = {column.name: ValueCounts() for column in columns}
    for counted in session.map(_count_pairs, source.partitions, reader, columns, notes=marks):
        for name, value_counts in counted.items():
            pairs[name].update(value_counts)
    return pairs


def _count_pairs(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    marks: Sequence[Bookmark],
    reader: Reader,
    columns: Sequence[Column],
) -> list[dict[str, ValueCounts]]:
    """Rows per category and class. Held-out rows are left out, or they would score too well."""
    roles = reader.roles
    if roles.matrix_width is None:
        roles = replace(roles, features=tuple(column.name for column in columns))

    def count(item: tuple[Partition, Bookmark]) -> dict[str, ValueCounts]:
        workspace.raise_if_cancelled()
        partition, mark = item
        pairs = {column.name: ValueCounts() for column in columns}
        for batch, codes, held in reader.batches(partition, mark, roles.columns, mark.n_rows):
            counts = ~held & (roles.weights(batch, partition.name) > 0)
            for column in columns:
                index = (
                    int(column.name) if roles.matrix_width else roles.features.index(column.name)
                )
                category = column.encode(roles.feature(batch, index), partition.name)
                keep = counts & ~np.isnan(category)
                keys = category[keep].astype(np.int64) * len(reader.classes) + codes[keep]
                pairs[column.name].add(pa.array(keys))
        return pairs

    merged = {column.name: ValueCounts() for column in columns}
    for pairs in ordered_map(count, zip(partitions, marks, strict=True), threads):
        for name, value_counts in pairs.items():
            merged[name].update(value_counts)
    return [merged, *({} for _ in partitions[1:])]


def _ranked(column: Column, pairs: ValueCounts, n_classes: int, prefers_sets: bool) -> Column:
    assert column.categories is not None
    keys, counts = pairs.sorted()
    category, code = np.divmod(keys.cast(pa.int64()).to_numpy(), n_classes)
    rows = np.bincount(category, counts, len(column.categories))
    kept = np.flatnonzero(rows >= FEWEST_ROWS_A_CATEGORY)
    if not len(kept):
        return Column(column.name, family=None)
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
    return replace(column, categories=column.categories.take(kept), ranks=ranks)
