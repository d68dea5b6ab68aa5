"""A `Decision` from its flags. Its small tables are read whole, and codes such as 007 stay text."""

import csv
import io
from typing import Any

import click
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.sources import open_source
from sklearn_xgbgpu_connectors.text.decisions import with_codes
from sklearn_xgbgpu_connectors.urls import shown

from .._model import storage
from .._predict.decision import Decision
from .files import Files


def taken_from(given: dict[str, Any], files: Files) -> tuple[Decision | None, list[str]]:
    """Take the values of `options.decision` out of `given`. Also list the files that were read."""
    readers = {"allowed": _table, "costs": _matrix, "parents": _table}
    urls = {name: url for name in readers if (url := given.pop(name)) is not None}
    if (least := given.pop("min_probability")) is not None and not 0 <= least <= 1:
        raise click.UsageError(f"--min-probability must be from 0 to 1, not {least}.")
    parts = {name: readers[name](url, files) for name, url in urls.items()}
    decision = Decision(**parts, min_probability=least) if parts or least is not None else None
    return decision, list(urls.values())


def _table(url: str, files: Files) -> pd.DataFrame:
    encoding = files.options.get("encoding")
    opened = open_source(url, storage_options=files.storage_options, encoding=encoding)
    source = with_codes(opened, opened.columns)
    tables = [pa.table(own) for part in source.partitions for own in part.batches(source.columns)]
    if not tables:
        raise DataError(f"{source.name} has no rows.")
    table = pa.concat_tables(tables, promote_options="permissive")
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def _matrix(url: str, files: Files) -> pd.DataFrame:
    """Read a frame with its index, which `open_source` would leave out."""
    filesystem, path = storage.located(url, files.storage_options)
    data = filesystem.cat_file(path)
    if path.lower().endswith(".parquet"):
        frame = pd.read_parquet(io.BytesIO(data))
        return frame.set_index(frame.columns[0]) if frame.shape[1] > len(frame) else frame
    try:
        text = data.decode(files.options.get("encoding", "utf-8")).removeprefix("\ufeff")
        separator = csv.Sniffer().sniff(text.strip("\r\n").partition("\n")[0], ",;\t|").delimiter
        lines = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        header, *rows = filter(any, lines)
        frame = pd.DataFrame(rows).fillna("").set_index(0)
        frame.columns = header[-frame.shape[1] :]  # R writes no field above the index
    except (ValueError, KeyError, csv.Error) as error:
        raise DataError(f"{shown(url)} is no table in CSV, or needs `encoding`.") from error
    has_commas = frame.stack().str.fullmatch(r"-?\d+,(\d\d?|\d{4,})").any()
    return (
        frame.map(lambda cell: cell.translate(str.maketrans(",.", ".,"))) if has_commas else frame
    )
