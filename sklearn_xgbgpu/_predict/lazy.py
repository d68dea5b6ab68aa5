"""Predictions for an engine's collection, as a collection of that engine."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames import engines, internals, modin_frames, spark_frames

from .predictor import Predictor
from .top_k import as_columns


def predict(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    """Any other input is predicted at once."""
    if (kind := engines.kind_of(X)) is None:
        return predictor.predict(X, probabilities)
    return _OF_KIND[kind](replace(predictor, backend="local"), X, probabilities)


def predict_top_k(predictor: Predictor, X: Any, k: int) -> Any:
    n_classes = len(predictor.model.classes)
    if not isinstance(k, Integral) or isinstance(k, bool) or not 1 <= k <= n_classes:
        expected = f"a whole number from 1 to the model's {n_classes:,} classes"
        raise DataError(f"`k` must be {expected}, not {k!r}.")
    predictor = replace(predictor, top_k=int(k))
    if engines.kind_of(X) is not None:
        return predict(predictor, X, probabilities=True)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return _top_frame(predictor, predictor.predict(X, probabilities=True), index)


def _top_frame(predictor: Predictor, top: np.ndarray, index: Any) -> pd.DataFrame:
    labels = pd.Series(predictor.model.classes)
    columns = as_columns(top, labels.array.take)
    return pd.DataFrame(columns, index, copy=False)


def _of_dask(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    is_frame = hasattr(X, "columns")
    X = X if is_frame else engines.with_whole_rows(X, "X")
    if predictor.top_k and not is_frame:
        return _top_of_dask_array(predictor, X)
    # With no rows. A wrong column fails now, not later.
    if is_frame:
        meta = _predict_frame(engines.without_rows(X), predictor, probabilities)
    else:
        meta = predictor.predict(np.zeros((0, X.shape[1])), probabilities)
    arguments = _in_graph(predictor), probabilities
    if is_frame:
        return X.map_partitions(_predict_frame, *arguments, meta=meta)
    form = {"chunks": (X.chunks[0], meta.shape[1:])} if probabilities else {"drop_axis": 1}
    return X.map_blocks(_predict_block, *arguments, meta=meta, **form)


def _in_graph(predictor: Predictor) -> Any:
    """One key, so that each worker fetches and parses the model once."""
    import dask

    client = engines.dask_client()
    shared = client.scatter([predictor], hash=False)[0] if client else predictor
    return dask.delayed(shared, traverse=False)


def _top_of_dask_array(predictor: Predictor, X: Any) -> Any:
    """An array cannot hold labels beside probabilities, so this is a frame."""
    import dask.dataframe

    meta = _top_frame(predictor, predictor.predict(np.zeros((0, X.shape[1])), True), None)
    shared, task = _in_graph(predictor), dask.delayed(_top_of_block)
    # Where the chunks' lengths are unknown, each is numbered from 0.
    firsts = np.nan_to_num(np.cumsum([0, *X.chunks[0]])).astype(int).tolist()
    blocks = zip(X.to_delayed().ravel(), firsts, strict=False)
    return dask.dataframe.from_delayed([task(*pair, shared) for pair in blocks], meta)


def _top_of_block(block: Any, first: int, predictor: Predictor) -> pd.DataFrame:
    top = predictor.predict(block, probabilities=True)
    return _top_frame(predictor, top, pd.RangeIndex(first, first + len(top)))


def _predict_block(block: Any, predictor: Predictor, probabilities: bool) -> Any:
    return predictor.predict(block, probabilities)


def _predict_frame(frame: Any, predictor: Predictor, probabilities: bool) -> Any:
    output, classes = predictor.predict(frame, probabilities), predictor.model.classes
    index = frame.index if isinstance(frame, pd.DataFrame) else frame.index.to_pandas()
    if predictor.top_k:
        return _top_frame(predictor, output, index)
    if probabilities:
        return pd.DataFrame(output, index, classes)
    return pd.Series(output, index, pd.Series(classes).dtype, "prediction")


def _of_ray(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    import ray

    arguments = ray.put(predictor), probabilities
    return engines.in_row_order(X).map_batches(
        _predict_table, fn_args=arguments, batch_format="pyarrow", batch_size=None
    )


def _predict_table(table: pa.Table, reference: Any, probabilities: bool) -> pa.Table:
    import ray

    predictor = _kept(reference.hex(), lambda: ray.get(reference))
    output, classes = predictor.predict(table, probabilities), predictor.model.schema.classes
    if predictor.top_k:
        return pa.table(as_columns(output, classes.take))
    if probabilities:
        return pa.table(list(output.T), names=[str(label) for label in classes.to_pylist()])
    return pa.table({"prediction": pa.array(output, classes.type)})


# A worker runs many tasks of one collection, and parses the model for the first only.
_last_predictor: dict[str, Predictor] = {}


def _kept(key: str, load: Callable[[], Predictor]) -> Predictor:
    if key not in _last_predictor:
        _last_predictor.clear()
        _last_predictor[key] = load()
    return _last_predictor[key]


def _of_modin(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    import modin.pandas
    import ray
    from modin.distributed.dataframe.pandas import from_partitions

    rows = modin_frames.row_blocks(X, "X")
    # With no rows. A wrong column fails now, not later.
    nothing = pd.DataFrame(
        _predict_frame(pd.DataFrame(columns=X.columns), predictor, probabilities)
    )
    if rows:
        task, shared = ray.remote(_predict_blocks), ray.put(predictor)
        pieces = [task.remote([shared], probabilities, *row) for row in rows]
        widths = [nothing.shape[1]]
        result = from_partitions(pieces, 0, X.index, nothing.columns, column_widths=widths)
    else:
        result = modin.pandas.DataFrame(nothing)
    return result if probabilities else result["prediction"]


def _predict_blocks(shared: list[Any], probabilities: bool, *blocks: pd.DataFrame) -> pd.DataFrame:
    """Ray would fetch and parse a reference for every task, unless it is inside a list."""
    import ray

    predictor = _kept(shared[0].hex(), lambda: ray.get(shared[0]))
    return pd.DataFrame(_predict_frame(modin_frames.side_by_side(blocks), predictor, probabilities))


def _of_spark(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    """Spark has no index to join on, so the result keeps X's columns, as Spark ML's does."""
    from pyspark.sql.types import StructField, StructType

    names = list(spark_frames.columns_of(X, "X").columns)
    # Spark gives these tasks no GPU of their own.
    predictor = replace(predictor, prefers_gpu=False)
    # With no rows. A wrong column fails now, not later.
    nothing = _spark_columns(predictor, pa.table([pa.nulls(0)] * len(names), names), probabilities)
    if taken := [name for name in nothing if name in map(str.lower, names)]:
        raise DataError(f"X has a column {taken[0]!r} already. Drop or rename it.")
    added = [StructField(name, internals.spark_type(own.type)) for name, own in nothing.items()]
    task = partial(_predict_batches, uuid4().hex, pickle.dumps(predictor), names, probabilities)
    plain = spark_frames.with_plain_names(X)
    schema = StructType([*plain.schema, *added])
    return plain.mapInArrow(task, schema).toDF(*names, *nothing)


def _predict_batches(
    key: str, pickled: bytes, names: list[str], probabilities: bool, batches: Iterable[Any]
) -> Iterator[pa.RecordBatch]:
    predictor = _kept(key, lambda: pickle.loads(pickled))
    for batch in batches:
        added = _spark_columns(predictor, batch.rename_columns(names), probabilities)
        yield pa.record_batch([*batch.columns, *added.values()], [*batch.schema.names, *added])


def _spark_columns(predictor: Predictor, rows: Any, probabilities: bool) -> dict[str, pa.Array]:
    output, model = predictor.predict(rows, probabilities), predictor.model
    kind = model.schema.classes.type
    if predictor.top_k:
        columns = as_columns(output, lambda codes: _spark_labels(model.classes[codes], kind))
        return {name: pa.array(column) for name, column in columns.items()}
    if probabilities:
        starts = pa.array(np.arange(len(output) + 1) * output.shape[1], pa.int32())
        return {"probability": pa.ListArray.from_arrays(starts, output.ravel())}
    return {"prediction": _spark_labels(output, kind)}


def _spark_labels(output: np.ndarray, kind: pa.DataType) -> pa.Array:
    if kind == pa.uuid():  # Spark holds them as bytes
        return pa.array([label.bytes for label in output], pa.binary())
    if pa.types.is_unsigned_integer(kind):  # Spark has none
        kind = pa.int64()
    return pa.array(output, pa.string() if kind == pa.large_string() else kind)


_OF_KIND = {"dask": _of_dask, "ray": _of_ray, "modin": _of_modin, "spark": _of_spark}
