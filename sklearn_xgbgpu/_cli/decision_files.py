"""The small tables of a decision, read whole. Labels and codes such as 007 stay text."""

import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.sources import open_source
from sklearn_xgbgpu_connectors.text.decisions import with_codes

from .._model import storage
from .files import Files


def read_table(url: str, files: Files) -> pd.DataFrame:
    encoding = files.options.get("encoding")
    opened = open_source(url, storage_options=files.storage_options, encoding=encoding)
    source = with_codes(opened, opened.columns)
    tables = [pa.table(own) for part in source.partitions for own in part.batches(source.columns)]
    if not tables:
        raise DataError(f"{source.name} has no rows.")
    table = pa.concat_tables(tables, promote_options="permissive")
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def read_matrix(url: str, files: Files) -> pd.DataFrame:
    """Read a frame with its index, which `open_source` would leave out."""
    filesystem, path = storage.located(url, files.storage_options)
    with filesystem.open(path) as file:
        if path.lower().endswith(".parquet"):
            frame = pd.read_parquet(file)
        else:
            form = {"sep": None, "engine": "python", "encoding": files.options.get("encoding")}
            frame = pd.read_csv(file, **form, dtype=str, na_filter=False, skipinitialspace=True)
    return frame.set_index(frame.columns[0]) if frame.shape[1] > len(frame) else frame
