"""What the connectors need of the engines and no public interface offers.

tests/backends/test_internals.py names each one when it goes.
"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa


def forget_dask_threads() -> None:
    """Drop Dask's thread pools, for which its scheduler would wait in a forked child."""
    threaded: Any = sys.modules.get("dask.threaded")
    if threaded:
        threaded.default_pool = None
        threaded.pools.clear()


def has_polars_threads() -> bool:
    """Whether Polars has started its threads. Asking Polars itself would start them."""
    for thread in Path("/proc/self/task").glob("*/comm") if "polars" in sys.modules else ():
        with suppress(OSError):  # the thread has ended
            if thread.read_bytes() == b"polars-0\n":
                return True
    return False


def with_own_context(dataset: Any) -> Any:
    """Copy a Ray Dataset so that its settings can change apart from the user's."""
    return type(dataset).copy(dataset, _deep_copy=True)


def spark_type(kind: pa.DataType) -> Any:
    from pyspark.sql.pandas.types import from_arrow_type

    return from_arrow_type(kind, prefer_timestamp_ntz=True)
