"""Which engine a collection belongs to, and Dask's and Ray's own. No engine is imported early."""

import math
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, get_args

import pyarrow as pa

from ..errors import DataError
from ..source import Partition, Source, read_table
from . import engine_internals, in_memory, matrices, modin_frames

Engine = Literal["dask", "ray", "spark"]
Kind = Literal[Engine, "modin"]
_KINDS: dict[str, Kind] = {
    "ray.data": "ray",
    "pyspark.sql": "spark",
    "pyspark.pandas": "spark",
    "modin.pandas": "modin",
}
_KEEP_TOGETHER = "Partition them alike, or keep them in one frame and pass the column's name."


def engine_of(data: Any) -> Engine | None:
    """Name the engine that holds the rows of a collection or a source."""
    if isinstance(data, Source):
        homes = {partition.home for partition in data.partitions}
        return next((engine for engine in get_args(Engine) if engine in homes), None)
    kind = kind_of(data)
    return "ray" if kind == "modin" else kind


def kind_of(data: Any) -> Kind | None:
    """Name the library whose collection this is."""
    if hasattr(type(data), "__dask_graph__"):
        return "dask"
    return _KINDS.get(".".join(type(data).__module__.split(".")[:2]))


def dask_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.default_client()
    return None


def has_ray_session() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def without_rows(collection: Any) -> Any:
    """Make an empty frame, series or array of the type that a Dask collection's pieces have."""
    if not hasattr(collection, "index"):
        from dask.array.utils import meta_from_array

        return meta_from_array(collection)
    from dask.dataframe.utils import make_meta

    return make_meta(collection)


def with_whole_rows(array: Any, name: str) -> Any:
    """Rechunk a Dask array so that every block holds all the columns."""
    if array.ndim != 2:
        raise DataError(f"{name} must have 2 dimensions but has {array.ndim}.")
    return array if array.numblocks[1] == 1 else array.rechunk({1: -1})


def open_dask(collection: Any, name: str, wanted: Collection[str] | None = None) -> Source:
    import dask

    is_frame = hasattr(collection, "columns")
    collection = collection if is_frame else with_whole_rows(collection, name)
    convert = dask.delayed(in_memory.to_table, pure=True)
    partitions = tuple(
        Partition(f"partition {index} of {name}", convert(piece, wanted), _read_delayed, "dask")
        for index, piece in enumerate(_pieces(collection))
    )
    if is_frame:
        columns, is_named = in_memory.names_of(collection)
        return Source(name, columns, partitions, is_named)
    is_sparse = in_memory.library_of(without_rows(collection)) == "scipy"
    return matrices.as_source(name, partitions, collection.shape[1], is_sparse)


def are_frame_and_series(frame: Any, values: Any) -> bool:
    """Whether they are of one engine, which can join them without collecting either."""
    are_alike = kind_of(frame) == kind_of(values) in ("dask", "modin")
    return are_alike and hasattr(frame, "columns") and hasattr(values, "index") and values.ndim == 1


def is_column_of(frame: Any, values: Any) -> bool:
    """Whether a Dask or Modin series is the frame's own. Dask's are not computed for that."""
    from dask.base import tokenize

    if values.name not in frame.columns:
        return False
    own = frame[values.name]
    return bool(
        own.equals(values) if kind_of(frame) == "modin" else tokenize(own) == tokenize(values)
    )


def with_column(frame: Any, name: str, values: Any, what: str) -> Any:
    if kind_of(frame) == "modin":
        return modin_frames.with_modin_column(frame, name, values, what)
    # Within one Dask expression. Computed apart, each side would shuffle in its own order.
    if frame.npartitions != values.npartitions:
        raise DataError(f"{what} has other partitions than the features. {_KEEP_TOGETHER}")
    meta = without_rows(frame).assign(**{name: without_rows(values)})
    return frame.map_partitions(_assign, values, name, what, meta=meta, enforce_metadata=False)


def _assign(frame: Any, values: Any, name: str, what: str) -> Any:
    if not frame.index.equals(values.index):
        raise DataError(f"{what} has another index than the features. {_KEEP_TOGETHER}")
    return frame.assign(**{name: values})


def chunked_like(features: Any, columns: dict[str, Any]) -> list[Any]:
    """Cut Dask columns where the Dask features are cut. Their keys are for messages."""
    result, wanted = [], None
    for what, values in columns.items():
        if kind_of(features) == kind_of(values) == "dask" and values.ndim == 1:
            wanted = wanted or _lengths(_measured(features))
            own = _lengths(values := _measured(values))
            if sum(own) != sum(wanted):
                raise DataError(
                    f"Found inconsistent numbers of samples: the features have {sum(wanted):,} "
                    f"rows but {what} has {sum(own):,}."
                )
            if own != wanted:  # a series cannot be cut by position
                values = values.compute() if hasattr(values, "index") else values.rechunk((wanted,))
        result.append(values)
    return result


def _measured(collection: Any) -> Any:
    """Measure an array's chunks. One that was filtered, or made from a frame, knows none."""
    is_unknown = not hasattr(collection, "index") and math.isnan(collection.shape[0])
    return collection.copy().compute_chunk_sizes() if is_unknown else collection


def _lengths(collection: Any) -> tuple[int, ...]:
    if hasattr(collection, "index"):
        return tuple(map(int, collection.map_partitions(len).compute()))
    return tuple(collection.chunks[0])


def lines_up(source: Source, values: Any) -> bool:
    """Whether `values` is a Dask column that can join the source partition by partition."""
    are_dask = engine_of(source) == engine_of(values) == "dask"
    return are_dask and values.ndim == 1 and len(_pieces(values)) == len(source.partitions)


def attach_dask_column(source: Source, name: str, values: Any, what: str) -> Source:
    import dask

    append = dask.delayed(_append, pure=True)
    pairs = zip(source.partitions, _pieces(values), strict=True)
    contents = (
        append(part.content, piece, name, f"{what} in {part.name}") for part, piece in pairs
    )
    return replace(source.with_contents(contents), columns=(*source.columns, name))


def persist_dask(source: Source) -> Source:
    """Compute once, because a graph that shuffles or samples may give other rows the next time."""
    import dask

    return source.with_contents(dask.persist(*(part.content for part in source.partitions)))


def _pieces(collection: Any) -> list[Any]:
    pieces = collection.to_delayed()
    return list(pieces if isinstance(pieces, list) else pieces.ravel())


def _append(table: pa.Table, values: Any, name: str, what: str) -> pa.Table:
    if len(values) != len(table):
        raise DataError(
            f"{what} has {len(values):,} rows where the features have {len(table):,}. "
            f"{_KEEP_TOGETHER}"
        )
    return table.append_column(name, [in_memory.to_column(values, what)])


def _read_delayed(delayed: Any, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Let the worker that has the rows pick the columns, so that no others travel."""
    return read_table(delayed.select(list(columns)).compute(), columns)


def in_row_order(dataset: Any) -> Any:
    """Copy a Ray Dataset so that its blocks keep their order. By default they race."""
    ordered = engine_internals.with_own_context(dataset)
    ordered.context.execution_options.preserve_order = True
    return ordered


def open_ray(dataset: Any, name: str) -> Source:
    """Materialise now: later, the training actors may hold every CPU that Ray could read with."""
    materialised = in_row_order(dataset).materialize()
    partitions = (
        Partition(f"block {index} of {name}", [block], read_block, "ray")
        for index, block in enumerate(materialised.to_arrow_refs())
    )
    return Source(name, tuple(materialised.columns() or ()), tuple(partitions))


def read_block(references: list[Any], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Read a Ray Dataset's block. It comes in a list, as the blocks of Modin's rows do."""
    import ray

    [block] = ray.get(references)
    if len(block):  # an empty block may have no columns
        yield from read_table(block, columns)
