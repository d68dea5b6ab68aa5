"""Modin frames on Ray. Their blocks are read from Ray's object store, where they lie."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from ..errors import DataError
from ..source import Partition, Source, read_table
from . import in_memory


def row_blocks(frame: Any, name: str) -> list[list[Any]]:
    """List, for each run of rows, references to the pandas frames that hold its columns."""
    from modin.distributed.dataframe.pandas import unwrap_partitions

    if frame.ndim != 2:
        raise DataError(f"{name} must have 2 dimensions but is a series. Pass {name}.to_frame().")
    if frame.get_backend() != "Ray":
        raise TypeError(
            f"{name} is a Modin frame on {frame.get_backend()}, and only Ray is supported. Pass "
            f"{name}.set_backend('Ray'), or {name}.modin.to_pandas() if it is small."
        )
    return [] if frame.empty else list(unwrap_partitions(frame))


def open_modin(frame: Any, name: str) -> Source:
    """Compute the blocks now: later, the training actors may hold every CPU."""
    import ray

    rows = row_blocks(frame, name)
    blocks = list({block for row in rows for block in row})
    ray.wait(blocks, num_returns=len(blocks), fetch_local=False)
    partitions = tuple(
        Partition(f"partition {index} of {name}", row, _read_blocks, "ray")
        for index, row in enumerate(rows)
    )
    columns, is_named = in_memory.names_of(frame)
    return Source(name, columns, partitions, is_named)


def side_by_side(blocks: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join blocks by position, since an index may repeat."""
    joined = pd.concat([block.reset_index(drop=True) for block in blocks], axis=1)
    return joined.set_axis(blocks[0].index)


def _read_blocks(references: list[Any], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    import ray

    if len(frame := side_by_side(ray.get(references))):
        # A table without any column would not know its length.
        yield from read_table(
            in_memory.to_table(frame, columns or [str(frame.columns[0])]), columns
        )


def with_modin_column(frame: Any, name: str, values: Any, what: str) -> Any:
    """Join by position, as scikit-learn does. Modin lines the two sides' partitions up."""
    import modin.pandas

    if len(values) != len(frame):
        raise DataError(
            f"Found inconsistent numbers of samples: the features have {len(frame):,} rows but "
            f"{what} has {len(values):,}."
        )
    sides = frame, values.to_frame(name)
    return modin.pandas.concat([side.reset_index(drop=True) for side in sides], axis=1)
