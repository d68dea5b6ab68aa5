"""`xgbgpu predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import click
import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError, warn
from sklearn_xgbgpu_connectors.source import Source, count_rows
from sklearn_xgbgpu_connectors.text.verbatim import with_verbatim
from sklearn_xgbgpu_connectors.urls import shown

from .._data.inputs import Input
from .._model import storage
from .._predict.answers import as_arrow
from .._predict.predictor import Predictor
from .._utils.progress import Reporter
from .._utils.threads import openmp_threads
from .files import Files
from .shell import Outcome
from .writers import writer_for


def run(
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
    classes = predictor.model.schema.classes
    if top_k and top_k > len(classes):
        raise click.UsageError(f"--top-k is {top_k}, but the model has {len(classes)} classes.")
    # Alone, an empty prediction would be a blank line, which readers of CSV skip.
    if top_k or min_probability is not None:
        predictor = replace(predictor, probabilities=True, top_k=top_k or 1)
    answers = as_arrow(predictor.empty(), classes).schema
    answers = [own if top_k else own.with_name(own.name.removesuffix("_1")) for own in answers]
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
            for columns in _columns(predictor, rows, carried, min_probability):
                yield pa.table(columns, schema.names)
                reporter.add_rows(len(columns[0]))
                n_empty += columns[len(keys)].null_count

        with storage.replacing(output, files.storage_options) as file:
            escaped = write(file, schema, tables())
    if n_escaped := escaped.total():
        n_keys = sum(escaped[key] for key in keys)
        warn(
            f"Escaped {n_keys:,} key(s) and {n_escaped - n_keys:,} label(s) with an apostrophe, "
            "since a spreadsheet would run them as formulas. A join on them will fail: write a "
            ".parquet file for that."
        )
    facts = {
        "n_rows": reporter.n_rows,
        "n_empty": n_empty,
        "n_escaped": n_escaped,
        "columns": schema.names,
    }
    lines = [f"Wrote {reporter.n_rows:,} predictions to {shown(output)}."]
    if min_probability is not None:
        lines.append(f"{n_empty:,} are empty, with a probability below {min_probability:g}.")
    return Outcome(facts, lines)


def _types(source: Source, keys: list[str]) -> list[pa.DataType]:
    """Find one type for each key, though files may differ in its width or lack it."""
    schemas = [pa.schema(dict.fromkeys(keys, pa.null()))]
    for partition in source.partitions if keys else ():
        for batch in islice(partition.batches(keys), 1):
            schemas.append(pa.schema({key: _plain(batch[key]).type for key in keys}))
    try:
        return list(pa.unify_schemas(schemas, promote_options="permissive").types)
    except pa.ArrowException as error:
        raise DataError(f"The files of {source.name} differ in a key's type: {error}.") from error


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _columns(
    predictor: Predictor, rows: Input, keys: list[str], min_probability: float | None
) -> Iterator[list[pa.Array]]:
    """Give each batch's keys and answers."""
    classes, watch = predictor.model.schema.classes, predictor.model.watch()
    for partition in rows.source.partitions:
        for batch in partition.batches(list(dict.fromkeys([*rows.roles.features, *keys]))):
            pieces = predictor.outputs([(batch, partition.name)], rows.roles, watch)
            output = np.concatenate(list(pieces))
            if min_probability:
                output["code"][output["probability"] < np.float32(min_probability)] = -1
            yield [*(_plain(batch[key]) for key in keys), *as_arrow(output, classes).columns]
    watch.warn(rows.source.name)
