"""Predictions for an engine's collection, as a collection of that engine.

Where the columns are known, predicting for no rows comes first, so that a wrong one fails at once.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames import engine_internals, engines, modin_frames, spark_frames
from sklearn_xgbgpu_connectors.frames.in_memory import library_of

from .answers import as_arrow, as_pandas
from .predictor import Predictor

# A worker runs many tasks of one collection, and parses the model for the first only.
_last_predictor: dict[str, Predictor] = {}


def predict(X: Any, predictor: Predictor) -> Any:
    """Predict lazily where an engine holds X, and otherwise at once."""
    if kind := engines.kind_of(X):
        return _OF_KIND[kind](X, replace(predictor, backend="local"))
    if predictor.top_k:
        return _predict_frame(X, predictor)
    output = predictor.predict(X)
    return output if predictor.probabilities else predictor.model.classes[output]


def _predict_frame(X: Any, predictor: Predictor, first_row: int = 0) -> Any:
    output = predictor.predict(X)
    if isinstance(X, pd.DataFrame):
        index = X.index
    elif library_of(X) == "cudf":
        index = X.index.to_pandas()
    else:
        index = pd.RangeIndex(first_row, first_row + len(output))
    return as_pandas(output, predictor.model.classes, index)


def _kept(key: str, load: Callable[[], Predictor]) -> Predictor:
    if key not in _last_predictor:
        _last_predictor.clear()
        _last_predictor[key] = load()
    return _last_predictor[key]


def _of_dask(X: Any, predictor: Predictor) -> Any:
    import dask

    is_frame, client = hasattr(X, "columns"), engines.dask_client()
    X = X if is_frame else engines.with_whole_rows(X, "X")
    local = _predict_frame if is_frame else predict
    meta = local(engines.without_rows(X) if is_frame else np.zeros((0, X.shape[1])), predictor)
    # One key, so that each worker fetches and parses the model once.
    held = client.scatter([predictor], hash=False)[0] if client else predictor
    shared = dask.delayed(held, traverse=False)
    if is_frame:
        return X.map_partitions(_predict_frame, shared, meta=meta)
    if not predictor.top_k:
        form = {"chunks": (X.chunks[0], meta.shape[1:])} if meta.ndim == 2 else {"drop_axis": 1}
        return X.map_blocks(predict, shared, meta=meta, **form)
    # An array cannot hold labels beside probabilities. Chunks of unknown length each count from 0.
    from dask.dataframe import from_delayed

    firsts = np.nan_to_num(np.cumsum([0, *X.chunks[0]])).astype(int).tolist()
    blocks, task = zip(X.to_delayed().ravel(), firsts, strict=False), dask.delayed(_predict_frame)
    return from_delayed([task(rows, shared, first) for rows, first in blocks], meta)


def _of_ray(X: Any, predictor: Predictor) -> Any:
    import ray

    return engines.in_row_order(X).map_batches(
        _predict_table, fn_args=[ray.put(predictor)], batch_format="pyarrow", batch_size=None
    )


def _from_ray(reference: Any) -> Predictor:
    import ray

    return _kept(reference.hex(), lambda: ray.get(reference))


def _predict_table(table: pa.Table, reference: Any) -> pa.Table:
    predictor = _from_ray(reference)
    return pa.table(as_arrow(predictor.predict(table), predictor.model.schema.classes))


def _of_modin(X: Any, predictor: Predictor) -> Any:
    import modin.pandas
    import ray
    from modin.distributed.dataframe.pandas import from_partitions

    rows = modin_frames.row_blocks(X, "X")
    nothing = pd.DataFrame(_predict_frame(pd.DataFrame(columns=X.columns), predictor))
    if rows:
        # Ray would fetch and parse a reference for every task, unless it is inside a list.
        task, shared = ray.remote(_predict_blocks), [ray.put(predictor)]
        pieces, widths = [task.remote(shared, *row) for row in rows], [nothing.shape[1]]
        result = from_partitions(pieces, 0, X.index, nothing.columns, column_widths=widths)
    else:
        result = modin.pandas.DataFrame(nothing)
    return result if predictor.probabilities else result["prediction"]


def _predict_blocks(shared: list[Any], *blocks: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(_predict_frame(modin_frames.side_by_side(blocks), _from_ray(*shared)))


def _of_spark(X: Any, predictor: Predictor) -> Any:
    """Add the answer to X's columns, as Spark ML does, since there is no index to join on."""
    from pyspark.sql.types import StructField, StructType

    names = list(spark_frames.columns_of(X, "X").columns)
    predictor = replace(predictor, prefers_gpu=False)  # Spark gives these tasks no GPU of their own
    nothing = _spark_columns(pa.table([pa.nulls(0)] * len(names), names), predictor)
    if taken := [name for name in nothing.column_names if name in map(str.lower, names)]:
        raise DataError(f"X has a column {taken[0]!r} already. Drop or rename it.")
    added = [StructField(own.name, engine_internals.spark_type(own.type)) for own in nothing.schema]
    task = partial(_predict_batches, uuid4().hex, pickle.dumps(predictor), names)
    plain = spark_frames.with_plain_names(X)
    result = plain.mapInArrow(task, StructType([*plain.schema, *added]))
    return result.toDF(*names, *nothing.column_names)


def _predict_batches(
    key: str, pickled: bytes, names: list[str], batches: Iterable[Any]
) -> Iterator[pa.RecordBatch]:
    predictor = _kept(key, lambda: pickle.loads(pickled))
    for batch in batches:
        added = _spark_columns(batch.rename_columns(names), predictor)
        yield pa.record_batch(
            batch.columns + added.columns, batch.schema.names + added.schema.names
        )


def _spark_columns(rows: Any, predictor: Predictor) -> pa.RecordBatch:
    output, classes = predictor.predict(rows), predictor.model.schema.classes
    if output.dtype.kind == "f":
        starts = pa.array(np.arange(len(output) + 1) * output.shape[1], pa.int32())
        return pa.record_batch({"probability": pa.ListArray.from_arrays(starts, output.ravel())})
    if classes.type == pa.uuid():  # Spark holds them as bytes
        return as_arrow(output, classes.storage.cast(pa.binary()))
    kind = pa.int64() if pa.types.is_unsigned_integer(classes.type) else classes.type
    return as_arrow(output, classes.cast(pa.string() if kind == pa.large_string() else kind))


_OF_KIND = {"dask": _of_dask, "ray": _of_ray, "modin": _of_modin, "spark": _of_spark}
