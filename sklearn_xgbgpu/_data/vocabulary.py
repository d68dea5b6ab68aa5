"""From a profile to a frozen schema, with an order for columns of many categories.

XGBoost sorts a node's categories by their own gradients. With thousands of them that always looks
like a good split, even on noise, and it is slow. Such a column is given to XGBoost as two numbers
instead: its alphabetical position, and its position when sorted by most common class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors import matrices
from sklearn_xgbgpu_connectors.source import Partition, Source

from .._backends.base import Session, Workspace
from .._threads import ordered_map
from . import values
from .inputs import Input
from .profile import ColumnProfile, Profile
from .reading import Bookmark, Reader
from .schema import Column, Schema
from .tally import Tally

MANY_CATEGORIES = 256
# Without splits on sets, a few thresholds can still single out any of this many categories.
FEW_CATEGORIES = 32
# A rarer category's rank would give its rows' labels away. It counts as missing,
# which also teaches the trees what to do with new categories.
FEWEST_ROWS_TO_RANK = 3


def column_names(source: Source, features: Sequence[str]) -> list[str]:
    return list(map(str, range(source.matrix_width))) if source.matrix_width else list(features)


def freeze_schema(
    session: Session,
    data: Input,
    profile: Profile,
    reader: Reader,
    marks: Sequence[Bookmark],
    has_category_splits: bool,
) -> Schema:
    source = data.source
    columns = [
        _column(name, profile.columns[name]) if name in profile.columns else Column(name)
        for name in column_names(source, data.roles.features)
    ]
    most = MANY_CATEGORIES if has_category_splits else FEW_CATEGORIES
    large = [c for c in columns if c.categories and len(c.categories) > most]
    if large:
        pairs = {column.name: Tally() for column in large}
        for counted in session.map(_count_pairs, source.partitions, reader, large, notes=marks):
            for name, tally in counted.items():
                pairs[name].update(tally)
        n_classes = len(reader.classes)
        columns = [_ranked(c, pairs[c.name], n_classes) if c.name in pairs else c for c in columns]
    return Schema(
        tuple(columns), reader.classes, source.is_named, source.is_sparse, has_category_splits
    )


def _column(name: str, profile: ColumnProfile) -> Column:
    if profile.categories is not None:
        return Column(name, profile.family, categories=profile.categories.sorted()[0])
    is_date = profile.family in (values.DATE, values.ZONED_DATE)
    return Column(name, profile.family, float(np.floor(profile.smallest)) if is_date else 0.0)


def _count_pairs(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    marks: Sequence[Bookmark],
    reader: Reader,
    columns: Sequence[Column],
) -> list[dict[str, Tally]]:
    """Rows per category and class. Held-out rows are left out, or they would score too well."""
    roles = reader.roles
    if roles.matrix_width is None:
        roles = replace(roles, features=tuple(column.name for column in columns))

    def count(item: tuple[Partition, Bookmark]) -> dict[str, Tally]:
        workspace.raise_if_cancelled()
        partition, mark = item
        pairs = {column.name: Tally() for column in columns}
        for batch, codes, held in reader.batches(partition, mark, roles.columns, mark.n_rows):
            counts = ~held & (roles.weights(batch, partition.name) > 0)
            for column in columns:
                if roles.matrix_width is None:
                    array = batch[column.name]
                else:
                    matrix = matrices.from_batch(batch, roles.matrix_width)
                    array = pa.array(matrix[:, int(column.name)], from_pandas=True)
                category = column.encode(array, partition.name)
                keep = counts & ~np.isnan(category)
                keys = category[keep].astype(np.int64) * len(reader.classes) + codes[keep]
                pairs[column.name].add(pa.array(keys))
        return pairs

    merged = {column.name: Tally() for column in columns}
    for pairs in ordered_map(count, zip(partitions, marks, strict=True), threads):
        for name, tally in pairs.items():
            merged[name].update(tally)
    return [merged, *({} for _ in partitions[1:])]


def _ranked(column: Column, pairs: Tally, n_classes: int) -> Column:
    assert column.categories is not None
    keys, counts = pairs.sorted()
    category, code = np.divmod(keys.cast(pa.int64()).to_numpy(), n_classes)
    rows = np.bincount(category, counts, len(column.categories))
    kept = np.flatnonzero(rows >= FEWEST_ROWS_TO_RANK)
    if not len(kept):
        return Column(column.name, family=None)
    by_count = np.lexsort((code, -counts, category))
    top = by_count[np.searchsorted(category[by_count], kept)]
    purity = counts[top] / (rows[kept] + 1)
    ranks = np.argsort(np.lexsort((purity, code[top]))).astype(np.int32)
    return replace(column, categories=column.categories.take(kept), ranks=ranks)
