"""A look at a sample of the training rows, for the defaults to follow."""

from collections.abc import Sequence

import numpy as np

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Session, Workspace
from .._data.drawing import Draw, class_rates
from .._data.reading import Bookmark
from .._data.schema import Schema
from .._planning.parameters import FEWEST_CLASSES_TO_SHARE
from .._planning.relevance import Relevance
from .._utils.threads import ordered_map
from .profiling import DataSummary

_MOST_ROWS, _MOST_VALUES = 2**15, 2**22
# Of a larger table, only some partitions are read: evenly spaced, and at least this many.
_ROWS_TO_READ, _FEWEST_PARTITIONS = 2**21, 16


def screened(session: Session, data: DataSummary) -> Relevance:
    schema, table = data.schema, data.tables[0]
    has_fixed_defaults = data.strategy != "shared" and len(schema.classes) < FEWEST_CLASSES_TO_SHARE
    if has_fixed_defaults or schema.is_sparse:
        return Relevance.assumed(sum(column.width or 1 for column in schema.columns))
    step = max(1, min(table.n_rows // _ROWS_TO_READ, len(table.partitions) // _FEWEST_PARTITIONS))
    n_wanted = step * min(_MOST_ROWS, _MOST_VALUES // schema.n_features)
    draw = Draw(table.reader, class_rates(data.class_rows, n_wanted), of_held=False)

    def screen() -> Relevance:
        partitions, marks = table.partitions[::step], table.marks[::step]
        found = session.map(_encoded, partitions, draw, schema, notes=marks)
        if not (parts := [part for of_partition in found for part in of_partition]):
            return Relevance.assumed(schema.n_features)
        features, labels = map(np.concatenate, zip(*parts, strict=True))
        return Relevance.of(features, labels, session.workers[0].threads)

    return data.reuse.given("relevance").remembered(screen)


def _encoded(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    marks: Sequence[Bookmark],
    draw: Draw,
    schema: Schema,
) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    """For each partition, the features and class codes of each batch's rows that have weight."""
    roles = draw.reader.roles

    def from_partition(item: tuple[Partition, Bookmark]) -> list[tuple[np.ndarray, np.ndarray]]:
        (partition, mark), parts = item, []
        for batch, codes, _ in draw.batches(workspace, partition, mark, roles.columns):
            if (has_weight := roles.weights(batch, partition.name) > 0).any():
                features = schema.encode(batch, roles, partition.name)
                parts.append((features[has_weight], codes[has_weight]))
        return parts

    return list(ordered_map(from_partition, zip(partitions, marks, strict=True), threads))
