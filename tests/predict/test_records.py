import json
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_frame
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import XGBGPUWarning, as_records
from sklearn_xgbgpu._data.one_row import cells_of, encode_row


def table(n_rows, seed):
    rows = make_frame(n_rows, 4, seed).round(dict.fromkeys(["amount", "b", "c", "d"], 3))
    return rows.assign(
        sent=rows["day"].dt.tz_localize("Asia/Tokyo") + pd.to_timedelta(rows["c"] // 1, "h"),
        note=[f"café {label[-1] * 3} no. {index}" for index, label in enumerate(rows["label"])],
        vector=[[c, d, 1.0] * 50 for c, d in zip(rows["c"], rows["d"], strict=True)],
        code=(rows["d"] // 1).astype(int),
    )


ROWS = table(12, 1).drop(columns="label")
RECORDS = json.loads(ROWS.to_json(orient="records", date_format="iso"))


@pytest.fixture(scope="module")
def model():
    arguments = {"text_features": ["note"], "categorical_features": ["code"], "strategy": "shared"}
    return classifier(**arguments).fit(table(600, 0), "label")


@pytest.fixture(scope="module")
def plain_model():
    return classifier(strategy="shared").fit(table(600, 0).drop(columns="vector"), "label")


def test_json_gives_what_the_frame_gives(model):
    expected = model.predict_proba(ROWS)
    np.testing.assert_array_equal(model.predict_proba(RECORDS), expected)
    for record, row in zip(RECORDS, expected, strict=True):
        for X in (record, [record], record | {"id": {"not": "read"}}):
            np.testing.assert_array_equal(model.predict_proba(X), [row])
    assert model.predict([]).shape == (0,)
    assert model.predict_contributions(RECORDS[0]).shape == (1, ROWS.shape[1] + 1)


@pytest.mark.filterwarnings("ignore:A record lacks")  # the plain model does not read the vector
@settings(max_examples=15)
@given(st.sets(st.sampled_from(list(ROWS))), st.integers(0, len(ROWS) - 1))
def test_an_absent_key_is_a_null_alone_or_among_others(model, plain_model, absent, index):
    nulls = RECORDS[index] | dict.fromkeys(absent)
    without = {key: cell for key, cell in nulls.items() if key not in absent}
    for each in (model, plain_model):
        if not set(without) & set(each.feature_names_in_):
            continue
        expected = each.predict_proba([RECORDS[0], nulls])[1]
        for X in (nulls, without, [without, without], [RECORDS[0], without]):
            np.testing.assert_array_equal(each.predict_proba(X)[-1], expected)


@pytest.mark.parametrize("vector", [[], [None] * 150, [1, None, 0.5] * 50])
def test_a_vector_may_have_gaps(model, vector):
    record = RECORDS[0] | {"vector": vector}
    expected = model.predict_proba([RECORDS[1], record])[1]
    np.testing.assert_array_equal(model.predict_proba(record)[0], expected)


def test_a_record_with_iso_dates_takes_the_fast_path(plain_model):
    schema = plain_model._model.schema
    assert encode_row(cells_of(RECORDS[:1], schema), schema) is not None


@pytest.mark.parametrize("before", [[], RECORDS], ids=["alone", "last of many"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": "03/01/2024"}, "'day' was a date.*'03/01/2024'.*ISO 8601 without a zone"),
        ({"day": "2024-01-03T00:00:00Z"}, "'day' was a date.*00Z'.*without a zone"),
        ({"sent": "2024-01-03"}, "'sent' was a date with.*'2024-01-03'.*with a zone"),
        ({"amount": "12.5"}, "Column 'amount'"),
        ({"vector": [1, 2]}, "'vector' in .* has a vector of 2 numbers"),
    ],
)
def test_a_wrong_cell_is_named(model, before, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict([*before, RECORDS[0] | change])


def test_wrong_keys_are_not_taken_for_missing_values(model):
    misspelt = {key.replace("amount", "Amounts"): cell for key, cell in RECORDS[0].items()}
    for X in (misspelt, [misspelt] * 2, [RECORDS[0], misspelt]):
        with pytest.raises(ValueError, match="no column 'amount'. Did you mean 'Amounts'"):
            model.predict(X)
    with pytest.raises(ValueError, match="the key 'instances' and none of the model's columns"):
        model.predict({"instances": RECORDS})
    with pytest.raises(ValueError, match="'amount' was a number in training but is a vector"):
        model.predict(RECORDS[0] | {"amount": [1, 2]})


def test_a_renamed_key_is_not_answered_in_silence(model):
    renamed = {key.replace("shop", "vendor"): cell for key, cell in RECORDS[0].items()}
    for X in (renamed, [RECORDS[0], renamed]):
        with pytest.warns(XGBGPUWarning, match=r"lacks \['shop'\].*has \['vendor'\]") as caught:
            model.predict(X)
        assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        model.predict(renamed | {"shop": None})
        model.predict_top_k(renamed, keep=["vendor"])


def test_a_request_is_never_opened_as_a_path(model, tmp_path):
    ROWS.to_parquet(path := str(tmp_path / "rows.parquet"))
    for body in (path, [path], [RECORDS[0], path], None, [[path]]):
        with pytest.raises(ValueError, match="Expected a record or a list of records"):
            as_records(body)
    for body in ({"note": path}, {"note": [path]}, [{"note": path}]):
        assert len(model.predict(as_records(body))) == 1
    assert len(model.predict(as_records([]))) == 0


@pytest.mark.parametrize("X", [{}, [{}], [RECORDS[0], {}], [RECORDS[0], {"id": 7}]])
def test_a_record_with_none_of_the_columns_is_refused(model, X):
    with pytest.raises(ValueError, match="none of the model's columns.*None for a missing value"):
        model.predict(X)


@pytest.mark.parametrize("names", [list(ROWS), ["note"], ["vector"], ["amount", "vector"]])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_dict_of_columns_is_a_table(model, names, n_rows):
    records = [{name: record[name] for name in names} for record in RECORDS[:n_rows]]
    columns = {name: [record[name] for record in records] for name in names}
    for X in (columns, {name: np.array(cells) for name, cells in columns.items()}):
        np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(records))
    with pytest.raises(ValueError, match="differ in length.*'b': 9"):
        model.predict(columns | {"b": [0] * 9})


def test_every_call_reports_its_drift():
    rows = make_frame(200, 4)[["shop", "label"]]
    model, moved = classifier(n_estimators=1).fit(rows, "label"), [{"shop": "new"}] * 200
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            model.predict(moved)
    assert [each.filename for each in caught if "'shop'" in str(each.message)] == [__file__] * 3
