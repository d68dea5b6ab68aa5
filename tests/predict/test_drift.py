"""Rows that are unlike those of the fit are reported, and warned of once."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import classifier, make_arrays, make_frame, make_notes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from sklearn_xgbgpu import DriftWarning, load_model

pytestmark = pytest.mark.filterwarnings("error::sklearn_xgbgpu.DriftWarning")
FRAME, LATER = (make_frame(1500, seed=seed).assign(idle="same") for seed in (0, 1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model.ubj"
    classifier().fit(FRAME, "label").save_model(path)
    return load_model(path)


def warning_of(model, rows):
    with pytest.warns(DriftWarning) as caught:
        model.predict(rows)
    [warning] = caught
    return str(warning.message)


def test_the_report_counts_each_kind_of_value(model):
    rows = FRAME[:100].copy()
    rows.loc[:9, "shop"], rows.loc[10:29, "shop"], rows.loc[30:34, "shop"] = "new", None, ""
    rows.loc[:4, "amount"], rows.loc[5:6, "amount"] = 1e3, np.nan
    rows.loc[:2, "day"] = pd.Timestamp("2023-12-31")
    report = model.drift_report(rows)
    shares = report[["unseen", "missing", "out_of_range"]]
    assert list(report.index) == list(model.feature_names_in_)
    expected = [[0.1, 0.25, 0], [0, 0.02, 0.05], [0, 0, 0.03]]
    np.testing.assert_allclose(shares.loc[["shop", "amount", "day"]], expected)
    assert report.loc["b", "expected_missing"] == pytest.approx(FRAME["b"].isna().mean())
    assert report.loc["shop", "example"] == "'new'" and not report["drifted"].any()
    assert not model.drift_report(FRAME)["out_of_range"].any()


def test_one_warning_names_the_columns_and_an_example(model):
    half = LATER["shop"].where(LATER.index % 2 == 0, "\x1bnew")
    rows = LATER.assign(shop=half, day=None)
    for X in (rows, pa.table(rows).to_reader(100)):
        message = warning_of(model, X)
        assert r"has 50% unseen values, against 0% in the fit, such as '\x1bnew'" in message
        assert "'shop'" in message and "is 100% missing" in message and "'day'" in message
    assert set(model.drift_report(rows).query("drifted").index) == {"shop", "day"}


def test_like_rows_idle_columns_and_short_runs_do_not_warn(model):
    for size in (1, 100, 1500):
        model.predict(LATER[:size].assign(idle="other"))
    rows = LATER.assign(day=LATER["day"].where(LATER.index >= 80))
    model.predict(rows[:100])
    model.predict(rows)


def test_the_validation_rows_set_what_is_usual(model):
    rows = LATER.assign(shop=LATER["shop"].where(LATER.index % 2 == 0, "new"))
    used_to_it = classifier().fit(FRAME, "label", X_val=rows)
    assert used_to_it.drift_report(rows).loc["shop", "expected_unseen"] == 0.5
    used_to_it.predict(rows)
    assert "'shop'" in warning_of(used_to_it, LATER.assign(shop="new"))


def test_a_large_batch_is_sampled_without_falling_in_step(model):
    rows = pd.concat([LATER] * 4, ignore_index=True)
    message = warning_of(model, rows.assign(shop=rows["shop"].where(rows.index % 2 == 0, "new")))
    assert any(f"{share}% unseen" in message for share in range(47, 54))


@settings(max_examples=8)
@given(st.integers(7, 300), st.sampled_from([pa.string(), pa.string_view(), pa.large_string()]))
def test_the_report_does_not_depend_on_batches_or_types(model, size, kind):
    table = pa.table(LATER[:200]).drop_columns("card")
    table = table.append_column("card", pa.array(LATER["card"][:200].tolist(), kind))
    found = model.drift_report(table.to_reader(size))
    pd.testing.assert_frame_equal(found, model.drift_report(LATER[:200]))


def test_a_text_is_unseen_if_most_of_its_tokens_are():
    model, later = classifier().fit(make_notes(), "label"), make_notes(seed=1)
    model.predict(later.assign(note=later["note"].str.upper()))
    assert "such as 'где моя карта'" in warning_of(model, later.assign(note="где моя карта"))
    assert "100% missing" in warning_of(model, later.assign(note=""))


def test_a_vector_is_unseen_if_it_is_on_another_scale():
    (X, y), (later, _) = make_arrays(600, 12, 40), make_arrays(300, 12, 40, seed=1)
    model = classifier(n_estimators=2).fit(pd.DataFrame({"v": list(X)}), y)
    model.predict(pd.DataFrame({"v": list(later)}))
    for other in (later * 3, later / 10):
        assert "unseen" in warning_of(model, pd.DataFrame({"v": list(other)}))
    assert "100% missing" in warning_of(model, pd.DataFrame({"v": [[]] * 299 + [later[0]]}))


def test_arrays_are_reported_by_position_and_sparse_rows_refused():
    X, y = make_arrays(300)
    model = classifier().fit(X, y)
    assert "100% missing" in warning_of(model, X * np.nan)
    assert model.drift_report(X + 100)["out_of_range"].to_dict() == dict.fromkeys(range(6), 1)
    with pytest.raises(ValueError, match="no rows"):
        model.drift_report(X[:0])
    with pytest.raises(ValueError, match="sparse rows has no drift report"):
        classifier().fit(sparse.csr_array(X), y).drift_report(X)


def test_a_warm_start_widens_the_range():
    model = classifier(n_estimators=2, warm_start=True).fit(FRAME, "label")
    moved = FRAME.assign(amount=FRAME["amount"] + 100)[: len(FRAME) // 2]
    model.set_params(n_estimators=3).fit(moved, "label")
    assert not model.drift_report(pd.concat([FRAME, moved]))["out_of_range"].any()


def test_an_older_model_warns_only_of_categories_that_are_all_new():
    folder = Path(__file__).parents[1] / "formats" / "v1"
    model, rows = load_model(folder / "shared.ubj"), pd.read_parquet(folder / "rows.parquet")
    model.predict(rows.assign(shop=None))
    assert "no value that occurs in training" in warning_of(model, rows.assign(shop="new"))
    report = model.drift_report(rows)
    assert report[["expected_missing", "out_of_range"]].isna().all(axis=None)
    assert report.loc["b", "missing"] == rows["b"].isna().mean()
