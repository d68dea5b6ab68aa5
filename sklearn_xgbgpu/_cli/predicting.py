"""`xgbgpu predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import click
import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Source, count_rows
from sklearn_xgbgpu_connectors.text.verbatim import with_verbatim
from sklearn_xgbgpu_connectors.urls import shown

from .._data.inputs import Input
from .._model import storage
from .._predict.predictor import Predictor
from .._predict.top_k import as_columns
from .._utils.progress import Reporter
from .._utils.threads import openmp_threads
from .files import Files
from .shell import Outcome
from .writing import writer_for


def predict(
    model: str,
    data: Sequence[str],
    output: str,
    keys: list[str] | None,
    top_k: int | None,
    min_probability: float | None,
    quiet: bool,
    **given: Any,
) -> Outcome:
    files, write = Files.taken_from(given), writer_for(output)
    keys = list(dict.fromkeys(keys or []))
    if min_probability is not None and not 0 <= min_probability <= 1:
        raise click.UsageError(f"--min-probability must be from 0 to 1, not {min_probability}.")
    files.check_output(output, [model, *data])
    predictor = files.load(model, **given)._predictor()
    answers = _answer_fields(predictor.model.schema.classes, top_k)
    if min_probability is not None and top_k is None:
        # Alone, an empty prediction would be a blank line, which readers of CSV skip.
        answers, top_k = [*answers, pa.field("probability", pa.float32())], 1
    predictor = replace(predictor, top_k=top_k)
    if taken := [field.name for field in answers if field.name in keys]:
        raise click.UsageError(f"--key {taken[0]} has the name of an output column.")
    source = files.open(data)
    source.require(keys)
    source, carried = with_verbatim(source, keys)
    rows = predictor.open(files.narrowed(source))
    schema = pa.schema([*zip(keys, _types(rows.source, carried), strict=True), *answers])

    n_empty = 0
    with Reporter(not quiet) as reporter, openmp_threads(predictor.threads):
        reporter.start(f"Predicting {source.name}.", count_rows(rows.source))

        def tables() -> Iterator[pa.Table]:
            nonlocal n_empty
            for columns in _columns(predictor, rows, carried, min_probability or 0):
                yield pa.table(columns, schema.names)
                reporter.add_rows(len(columns[0]))
                n_empty += columns[len(keys)].null_count

        with storage.replacing(output, files.storage_options) as file:
            write(file, schema, tables())
    facts = {"n_rows": reporter.n_rows, "n_empty": n_empty, "columns": schema.names}
    lines = [f"Wrote {reporter.n_rows:,} predictions to {shown(output)}."]
    if min_probability is not None:
        lines.append(f"{n_empty:,} are empty, with a probability below {min_probability:g}.")
    return Outcome(facts, lines)


def _answer_fields(classes: pa.Array, top_k: int | None) -> list[pa.Field]:
    if top_k is None:
        return [pa.field("prediction", classes.type)]
    if top_k > len(classes):
        raise click.UsageError(f"--top-k is {top_k}, but the model has {len(classes)} classes.")
    kinds = {"prediction": classes.type, "probability": pa.float32()}
    return [pa.field(f"{name}_{k + 1}", kinds[name]) for k in range(top_k) for name in kinds]


def _types(source: Source, keys: list[str]) -> list[pa.DataType]:
    """Files may differ in a key's width or lack it, but a Parquet file has one type for it."""
    schemas = [pa.schema(dict.fromkeys(keys, pa.null()))]
    for partition in source.partitions if keys else ():
        for batch in islice(partition.batches(keys), 1):
            schemas.append(pa.schema({key: _plain(batch[key]).type for key in keys}))
    try:
        return list(pa.unify_schemas(schemas, promote_options="permissive").types)
    except pa.ArrowException as error:
        raise ValueError(f"The files of {source.name} differ in a key's type: {error}.") from error


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _columns(
    predictor: Predictor, rows: Input, keys: list[str], min_probability: float
) -> Iterator[list[pa.Array]]:
    classes, watch = predictor.model.schema.classes, predictor.model.watch()
    is_ranked = predictor.top_k is not None
    for partition in rows.source.partitions:
        for batch in partition.batches(list(dict.fromkeys([*rows.roles.features, *keys]))):
            columns = [_plain(batch[key]) for key in keys]
            pieces = predictor.outputs([(batch, partition.name)], rows.roles, is_ranked, watch)
            output = np.concatenate(list(pieces))
            if not is_ranked:
                yield [*columns, classes.take(output)]
                continue
            output["code"][output["probability"] < np.float32(min_probability)] = -1
            answers = as_columns(
                output, lambda codes: classes.take(pa.array(codes, mask=codes < 0))
            )
            yield [*columns, *answers.values()]
    watch.warn(rows.source.name)
