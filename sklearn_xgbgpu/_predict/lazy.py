"""Predictions for an engine's collection, as a collection of that engine."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.frames import engines, internals, modin_frames, spark_frames

from .predictor import Predictor


def predict(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    """Any other input is predicted at once."""
    if (kind := engines.kind_of(X)) is None:
        return predictor.predict(X, probabilities)
    return _OF_KIND[kind](replace(predictor, backend="local"), X, probabilities)


def _of_dask(predictor: Predictor, X: Any, probabilities: bool) -> Any:
    import dask

    is_frame = hasattr(X, "columns")
    X = X if is_frame else engines.with_whole_rows(X, "X")
    # With no rows. A wrong column fails now, not later.
    if is_frame:
        meta = _predict_frame(engines.without_rows(X), predictor, probabilities)
    else:
        meta = predictor.predict(np.zeros((0, X.shape[1])), probabilities)
    # One key in the graph, so that each worker fetches and parses the model once.
    client = engines.dask_client()
    shared = client.scatter([predictor], hash=False)[0] if client else predictor
    arguments = dask.delayed(shared, traverse=False), probabilities
    if is_frame:
        return X.map_partitions(_predict_frame, *arguments, meta=meta)
    form = {"chunks": (X.chunks[0], meta.shape[1:])} if probabilities else {"drop_axis": 1}
    return X.map_blocks(_predict_block, *arguments, meta=meta, **form)


def _predict_block(block: Any, predictor: Predictor, probabilities: bool) -> Any:
    return predictor.predict(block, probabilities)


def _predict_frame(frame: Any, predictor: Predictor, probabilities: bool) -> Any:
    output, classes = predictor.predict(frame, probabilities), predictor.model.classes
    index = frame.index if isinstance(frame, pd.DataFrame) else frame.index.to_pandas()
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
    added = "probability" if probabilities else "prediction"
    if added in map(str.lower, names):
        raise ValueError(f"X has a column {added!r} already. Drop or rename it.")
    # Spark gives these tasks no GPU of their own.
    predictor = replace(predictor, prefers_gpu=False)
    # With no rows. A wrong column fails now, not later.
    nothing = _spark_column(predictor, pa.table([pa.nulls(0)] * len(names), names), probabilities)
    kind = internals.spark_type(nothing.type)
    task = partial(_predict_batches, uuid4().hex, pickle.dumps(predictor), names, probabilities)
    plain = spark_frames.with_plain_names(X)
    schema = StructType([*plain.schema, StructField(added, kind)])
    return plain.mapInArrow(task, schema).toDF(*names, added)


def _predict_batches(
    key: str, pickled: bytes, names: list[str], probabilities: bool, batches: Iterable[Any]
) -> Iterator[pa.RecordBatch]:
    predictor = _kept(key, lambda: pickle.loads(pickled))
    for batch in batches:
        column = _spark_column(predictor, batch.rename_columns(names), probabilities)
        yield batch.append_column("probability" if probabilities else "prediction", column)


def _spark_column(predictor: Predictor, rows: Any, probabilities: bool) -> pa.Array:
    output, kind = predictor.predict(rows, probabilities), predictor.model.schema.classes.type
    if probabilities:
        starts = pa.array(np.arange(len(output) + 1) * output.shape[1], pa.int32())
        return pa.ListArray.from_arrays(starts, output.ravel())
    if kind == pa.uuid():  # Spark holds them as bytes
        return pa.array([label.bytes for label in output], pa.binary())
    if pa.types.is_unsigned_integer(kind):  # Spark has none
        kind = pa.int64()
    return pa.array(output, pa.string() if kind == pa.large_string() else kind)


_OF_KIND = {"dask": _of_dask, "ray": _of_ray, "modin": _of_modin, "spark": _of_spark}
