"""What a fit finds in its rows does not depend on how they come."""

from collections import Counter
from unittest.mock import patch

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu._backends.base import Request
from sklearn_xgbgpu._backends.local import local_session
from sklearn_xgbgpu._data import spool, values
from sklearn_xgbgpu._data.category_orders import count_pairs
from sklearn_xgbgpu._data.inputs import open_input
from sklearn_xgbgpu._data.kinds.categories import Category
from sklearn_xgbgpu._fit.table import Table

NAMES = ["", "a", "a b", "é"]
CELLS = st.lists(st.none() | st.sampled_from([*NAMES, "new"]), min_size=1, max_size=12)


@settings(max_examples=20)
@given(st.lists(CELLS, min_size=1, max_size=7), st.sampled_from([1, 15, 100]))
def test_counts_are_exact_in_any_blocks(pieces, most_rows):
    cells = [cell for piece in pieces for cell in piece]
    labels = [row % 3 for row in range(len(cells))]
    rows = pa.table({"shop": pa.chunked_array(pieces, pa.string()), "y": labels})
    column = Category("shop", values.TEXT, pa.array(NAMES, pa.large_string()))
    with local_session(Request()) as session, patch.object(spool, "_MOST_ROWS", most_rows):
        table = Table.read(session, open_input(rows, "y"), categorical=())
        pairs = count_pairs(session, table.spool, {0: column})[0]
    found = table.profile.columns["shop"]
    counts = zip(found.categories.to_pylist() if found.family else [], found.counts, strict=True)
    assert dict(counts) == Counter(cell for cell in cells if cell is not None)
    known = [(NAMES.index(cell), y) for cell, y in zip(cells, labels, strict=True) if cell in NAMES]
    assert dict(pairs.todok()) == Counter(known)


def test_batches_whose_codes_are_too_short_for_both_stay_apart():
    short = pa.dictionary(pa.int8(), pa.string())
    shops = [pa.array([f"{first}{at}" for at in range(100)], short) for first in "ab"]
    rows = pa.table({"shop": pa.chunked_array(shops), "y": [0, 1] * 100})
    with local_session(Request()) as session:
        table = Table.read(session, open_input(rows, "y"), categorical=())
    assert table.profile.columns["shop"].counts.tolist() == [1] * 200


@given(CELLS, st.integers(0, 11), st.sampled_from([pa.int8(), pa.uint8(), pa.uint64()]))
def test_a_slice_of_a_dictionary_gives_its_own_cells(cells, start, codes):
    array = pa.array(cells, pa.string()).dictionary_encode().cast(pa.dictionary(codes, pa.string()))
    distinct, indices = values.values_and_indices(array[start:])
    assert [[*distinct.to_pylist(), None][index] for index in indices] == cells[start:]
