"""Periods and intervals are the same from every source."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import classifier

from sklearn_xgbgpu import open_source

QUARTERS = pd.PeriodIndex(["2024Q2", None, "2024Q1"], freq="Q")
CUT = pd.cut([0.2, np.nan, 1.7], [0, 0.5, 2])
BINS = ["(0.0, 0.5]", None, "(0.5, 2.0]"]
COLUMNS = {
    "periods": (QUARTERS, [datetime(2024, 4, 1), None, datetime(2024, 1, 1)]),
    "intervals": (CUT.astype(CUT.categories.dtype), BINS),
    "categorical periods": (pd.Categorical(QUARTERS), ["2024Q2", None, "2024Q1"]),
    "categorical intervals": (CUT, BINS),
}


def read(rows, name, **options):
    batches = (b for part in open_source(rows, **options).partitions for b in part.batches([name]))
    return [value for batch in batches for value in batch[name].to_pylist()]


@pytest.mark.parametrize("kind", COLUMNS)
def test_every_source_gives_what_the_frame_does(kind, tmp_path):
    values, expected = COLUMNS[kind]
    frame = pd.DataFrame({"n": [1, 2, 3], "when": values})
    table = pa.table(frame)
    frame.to_feather(tmp_path / "a.feather")
    sources = [frame, table, table.to_reader(), tmp_path / "a.feather"]
    if "categorical" not in kind:  # Arrow cannot write those
        frame.to_parquet(tmp_path / "a.parquet")
        sources.append(tmp_path / "a.parquet")
    for source in map(open_source, sources):
        assert (read(source, "n"), read(source, "when")) == ([1, 2, 3], expected)
    assert read(sources[-1], "n", filters=[("when", "==", expected[2])]) == [3]


def test_a_process_in_which_pandas_has_not_registered_its_types():
    note = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("month", pa.int64(), metadata=note)])
    assert read(pa.table([[13]], schema=schema), "month") == [datetime(1971, 2, 1)]


def test_bins_of_a_frame_are_found_in_a_file(tmp_path):
    y = np.arange(60) % 3
    frame = pd.DataFrame({"bin": pd.cut(y, 3), "text": "pandas.interval"})
    frame.to_feather(tmp_path / "a.feather", compression="uncompressed")
    assert classifier().fit(frame, y).score(tmp_path / "a.feather", y) == 1
    assert set(read(tmp_path, "text")) == {"pandas.interval"}
