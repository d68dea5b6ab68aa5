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

from .._model.model import label_text
from .answerer import Answerer
from .predictor import Predictor

# A worker runs many tasks of one collection, and parses the model for the first only.
_last_predictor: dict[str, Predictor] = {}


def predict(X: Any, predictor: Predictor) -> Any:
    """Predict lazily where an engine holds X, and otherwise at once."""
    if kind := engines.kind_of(X):
        return _OF_KIND[kind](X, replace(predictor, backend="local"))
    if isinstance(predictor, Answerer):
        return predictor.frame(X)
    output = predictor.predict(X)
    return output if predictor.probabilities else predictor.model.classes[output]


def _predict_frame(X: Any, predictor: Predictor, first_row: int = 0) -> Any:
    if isinstance(predictor, Answerer):
        return predictor.frame(X, first_row)
    index = X.index.to_pandas() if library_of(X) == "cudf" else X.index
    output, classes = predictor.predict(X), predictor.model.classes
    if predictor.probabilities:
        return pd.DataFrame(output, index, classes)
    return pd.Series(pd.Series(classes).array.take(output), index, name="prediction")


def _predict_table(rows: Any, predictor: Predictor) -> pa.Table:
    if isinstance(predictor, Answerer):
        return predictor.table(rows)
    output, classes = predictor.predict(rows), predictor.model.schema.classes
    if predictor.probabilities:
        return pa.table(list(output.T), list(map(label_text, classes.to_pylist())))
    return pa.table({"prediction": classes.take(output)})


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
    if not isinstance(predictor, Answerer):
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
        _predict_block, fn_args=[ray.put(predictor)], batch_format="pyarrow", batch_size=None
    )


def _from_ray(reference: Any) -> Predictor:
    import ray

    return _kept(reference.hex(), lambda: ray.get(reference))


def _predict_block(table: pa.Table, reference: Any) -> pa.Table:
    return _predict_table(table, _from_ray(reference))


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

    source = spark_frames.columns_of(X, "X")
    names = kept = list(source.columns)
    if isinstance(predictor, Answerer) and predictor.keep:
        source.require(kept := list(predictor.keep))
        predictor = replace(predictor, keep=())  # Spark copies them itself, in its own types
    predictor = replace(predictor, prefers_gpu=False)  # Spark gives these tasks no GPU of their own
    nothing = _spark_columns(pa.table([pa.nulls(0)] * len(names), names), predictor)
    if taken := [name for name in nothing.column_names if name in map(str.lower, kept)]:
        raise DataError(f"X has a column {taken[0]!r} already. Drop or rename it.")
    added = [StructField(own.name, engine_internals.spark_type(own.type)) for own in nothing.schema]
    positions = list(map(names.index, kept))
    task = partial(_predict_batches, uuid4().hex, pickle.dumps(predictor), names, positions)
    plain = spark_frames.with_plain_names(X)
    result = plain.mapInArrow(task, StructType([*(plain.schema[at] for at in positions), *added]))
    return result.toDF(*kept, *nothing.column_names)


def _predict_batches(
    key: str, pickled: bytes, names: list[str], kept: list[int], batches: Iterable[Any]
) -> Iterator[pa.RecordBatch]:
    predictor = _kept(key, lambda: pickle.loads(pickled))
    for batch in batches:
        added, own = _spark_columns(batch.rename_columns(names), predictor), batch.select(kept)
        columns = [*own.columns, *added.columns]
        yield from pa.table(columns, own.schema.names + added.schema.names).to_batches()


def _spark_columns(rows: Any, predictor: Predictor) -> pa.Table:
    if predictor.probabilities and not isinstance(predictor, Answerer):
        output = predictor.predict(rows)
        starts = pa.array(np.arange(len(output) + 1) * output.shape[1], pa.int32())
        return pa.table({"probability": pa.ListArray.from_arrays(starts, output.ravel())})
    table = _predict_table(rows, predictor)
    return table.cast(pa.schema((own.name, _for_spark(own.type)) for own in table.schema))


def _for_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    if kind == pa.uuid():
        return pa.binary()
    return pa.string() if kind == pa.large_string() else kind


_OF_KIND = {"dask": _of_dask, "ray": _of_ray, "modin": _of_modin, "spark": _of_spark}
