"""Copies, invoices, time and lost columns: rows as ledgers have them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_arrays, make_frame, write_files
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu import DataError, XGBGPUWarning
from sklearn_xgbgpu._data import copies
from sklearn_xgbgpu._data.holdout import Holdout

WORDS = ["".join(each) for each in np.random.default_rng(0).choice([*"abcdefghijkl"], (2000, 6))]


def numbers(n_rows, seed=0):
    X, y = make_arrays(n_rows, n_features=4, seed=seed)
    return pd.DataFrame(X, columns=[*"abcd"]).assign(label=y)


def invoices(n_invoices, seed=0, n_lines=3):
    """An invoice's lines share its number, note, day and class, and differ a little in `a`."""
    rng = np.random.default_rng(seed)
    rows = numbers(n_invoices, seed).assign(
        invoice=[f"{number:x}" for number in rng.integers(2**40, size=n_invoices)],
        note=[" ".join(each) for each in rng.choice(WORDS, (n_invoices, 4))],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n_invoices) // 8, "D"),
    )
    rows = rows.loc[rows.index.repeat(n_lines)].reset_index(drop=True)
    return rows.assign(a=rows["a"] + rng.normal(0, 0.3, len(rows)))


def assert_same(model, other, rows):
    np.testing.assert_allclose(model.predict_proba(rows), other.predict_proba(rows), atol=1e-4)


def test_every_row_twice_gives_the_same_model_and_score(tmp_path, monkeypatch):
    rows = make_frame()
    once = classifier(early_stopping=True).fit(rows, "label")
    monkeypatch.setattr(copies, "_ROWS_AT_ONCE", 1000)
    for twice in (rows.loc[rows.index.repeat(2)], write_files(pd.concat([rows] * 2), tmp_path)):
        model = classifier(early_stopping=True).fit(twice, "label")
        assert model.best_score_ == pytest.approx(once.best_score_)
        assert_same(model, once, rows)


def test_copies_in_a_matrix_count_as_weights():
    X, y = make_arrays(400)
    times = np.where(y > 5, 3, 1)
    repeated = classifier().fit(X.repeat(times, axis=0), y.repeat(times))
    assert repeated.rows_per_worker_ == [400]
    assert_same(repeated, classifier().fit(X, y, times), X)


def test_copies_may_differ_in_their_weight_and_row_number():
    rows, weights = numbers(300), np.random.default_rng(0).integers(3, size=(2, 300))
    arguments = {"n_estimators": 2, "early_stopping": True}
    once = classifier(**arguments).fit(
        rows.assign(row=np.arange(300)), "label", weights.sum(axis=0)
    )
    twice = pd.concat([rows] * 2).assign(row=np.arange(600))
    model = classifier(**arguments).fit(twice, "label", weights.ravel())
    assert model.rows_per_worker_ == once.rows_per_worker_
    assert_same(model, once, twice)


def test_rows_that_are_equal_by_chance_or_recur_stay():
    rng = np.random.default_rng(0)
    cards = rng.integers(120, size=1500)
    coarse = pd.DataFrame({"card": cards.astype(str), "label": cards % 3})
    assert classifier().fit(coarse, "label").rows_per_worker_ == [1500]
    priced = pd.DataFrame({"product": (np.arange(3000) % 100).astype(str), "price": 5.0})
    assert classifier().fit(priced, np.arange(3000) % 2).rows_per_worker_ == [3000]
    rent = pd.DataFrame({**dict.fromkeys("abcd", 9.0), "label": 12}, index=range(40))
    assert classifier().fit(pd.concat([numbers(500), rent]), "label").rows_per_worker_ == [540]


def test_what_one_row_and_its_copies_have_stays_out_of_the_model():
    rows = numbers(200).assign(email=[f"{word}@mail.example" for word in WORDS[:200]])
    for given_rows in (rows.assign(label=rows["label"] % 3), pd.concat([rows] * 3)):
        assert b"@mail" not in pickle.dumps(classifier().fit(given_rows, "label"))


@pytest.mark.parametrize("has_day", [True, False])
@pytest.mark.parametrize("is_shuffled", [True, False])
def test_an_invoice_costs_nothing_later_and_does_not_raise_the_score(has_day, is_shuffled):
    rows, later = invoices(800).drop(columns=["day"] * (not has_day)), invoices(600, 1, n_lines=1)
    rows = rows.sample(frac=1, random_state=0) if is_shuffled else rows
    arguments = {"n_estimators": 12, "early_stopping": True, "validation_fraction": 0.2}
    model = classifier(**arguments).fit(rows, "label")
    without = classifier(**arguments).fit(rows.drop(columns=["invoice", "note"]), "label")
    accuracy = model.score(later, "label")
    assert accuracy > without.score(later, "label") - 0.03
    assert model.history_["accuracy"][model.best_iteration_] < accuracy + 0.1
    assert model.score(rows, "label") == 1  # it remembers the invoices that it has seen
    np.testing.assert_allclose(
        model.predict_proba(rows.iloc[0].to_dict()), model.predict_proba(rows[:2])[:1], atol=1e-6
    )


def test_a_number_is_an_id_only_if_its_order_says_nothing():
    rows = invoices(600).drop(columns=["note", "b", "c", "d"])
    rows["invoice"] = rows["invoice"].map(lambda digits: int(digits, 16))
    rows["price"] = rows["invoice"] // 12 + rows["label"] * 2**37
    kinds = {c.name: c.kind for c in classifier().fit(rows, "label")._model.schema.columns}
    assert (kinds["invoice"], kinds["price"]) == ("ignored", "number")


def test_noise_is_no_id_where_one_class_has_nearly_all_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"zip": rng.integers(1300, size=4000).astype(str), "x": rng.random(4000)})
    model = classifier().fit(rows, rows["x"].to_numpy() > 0.98)
    assert model._model.schema.columns[0].kind != "identifier"


def test_a_merchants_own_date_does_not_make_it_an_id():
    shops = np.random.default_rng(0).integers(100, size=3000)
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(shops * 7, "D")
    rows = numbers(3000).assign(shop=shops.astype(str), opened=opened)
    assert classifier().fit(rows, "label")._model.schema.columns[4].kind == "ranked_category"


def test_text_is_a_date_only_if_the_held_out_rows_is_too():
    rows = numbers(200).assign(day=np.arange(200), paid=["2024-01-31"] * 199 + ["pending"])
    model = classifier(validation_by_time="day").fit(rows, "label")
    assert model._model.schema.columns[5].kind == "category"


def test_neighbours_of_mixed_classes_are_named_unless_they_are_called_categories():
    rows = numbers(1500).assign(batch=(np.arange(1500) // 3).astype(str))
    with pytest.warns(XGBGPUWarning, match="'batch' repeats its values only in neighbouring rows"):
        assert classifier().fit(rows, "label").feature_importances_[-1] == 0
    model = classifier(categorical_features=["batch"]).fit(rows, "label")
    assert len(model._model.schema.columns[-1].categories) == 500


def test_a_file_that_is_sorted_by_merchant_keeps_its_merchants():
    shops = np.sort(np.random.default_rng(0).zipf(1.3, 3000) % 900)
    rows = numbers(3000).assign(shop=shops.astype(str))
    rows["label"] = np.where(np.arange(3000) % 5, shops % 12, rows["label"])
    assert classifier(n_estimators=12).fit(rows, "label").score(rows, "label") > 0.7


@pytest.mark.parametrize(
    "split", [{"validation_by_group": "invoice"}, {"validation_by_time": "day"}]
)
def test_the_linear_folds_keep_groups_and_days_together(split):
    rows = invoices(600).sample(frac=1, random_state=0)[["invoice", "day", "note", "a", "label"]]
    model = classifier(text_features=["note"], **split).fit(rows, "label")
    assert model.feature_importances_[2] < 0.05


@pytest.mark.filterwarnings("ignore::sklearn_xgbgpu.DriftWarning")
def test_a_model_does_without_its_strongest_column():
    """A model that never had the shops is right 0.71 of the time, and guessing 0.32."""

    def payments(n_rows, seed):
        rows, rng = numbers(n_rows, seed), np.random.default_rng(seed)
        return rows.assign(shop=(rows["label"] * 40 + rng.integers(44, size=n_rows)).astype(str))

    rows, later = payments(6000, 0), payments(2000, 1)
    model = classifier(n_estimators=30).fit(rows, "label")
    assert model.score(later, "label") > 0.92
    for lost in (None, "new"):
        assert model.score(later.assign(shop=lost), "label") > 0.62


def test_a_word_that_marks_only_a_rare_class_is_learned():
    rng = np.random.default_rng(0)
    rows = numbers(8000).assign(
        note=[" ".join(each) for each in rng.choice(WORDS[:200], (8000, 3))]
    )
    is_rare = np.arange(8000) % 250 == 0
    rows.loc[is_rare, "label"], rows.loc[is_rare, "note"] = 12, rows["note"][is_rare] + " subpoena"
    model = classifier(prior_correction=1.0).fit(rows, "label")
    assert model.text_features_ == ["note"]
    assert (model.predict(rows[1:101].assign(note=rows["note"] + " subpoena")) == 12).mean() > 0.7


def test_one_wild_row_does_not_blind_a_vector():
    X, y = make_arrays(900, n_features=150)
    X[3] = -9999
    rows = pd.DataFrame({"vector": list(X), "label": y})
    assert classifier().fit(rows[:600], "label").score(rows[600:], "label") > 0.95


@pytest.mark.parametrize("zone", ["", "Z"])
def test_iso_text_is_a_date(zone):
    rows = make_frame(300)
    rows.loc[5, "day"] = pd.NaT
    text = rows.assign(day=rows["day"].dt.strftime(f"%Y-%m-%dT%H:%M:%S{zone}").fillna(""))
    expected = classifier().fit(rows, "label").predict_proba(rows)
    np.testing.assert_array_equal(classifier().fit(text, "label").predict_proba(text), expected)


def test_a_split_by_time_names_a_bad_cell_and_refuses_a_far_share():
    rows = numbers(200).assign(day=["2024-01-31"] * 10 + ["2024-02-29"] * 190)
    with pytest.raises(DataError, match="nearest holds out 95.0%"):
        classifier(validation_by_time="day").fit(rows, "label")
    rows.loc[100, "day"] = "unknown"
    with pytest.raises(DataError, match="such as 'unknown'"):
        classifier(validation_by_time="day").fit(rows, "label")


def test_the_cap_on_held_out_rows_leaves_every_class_its_row():
    class_rows = np.geomspace(10, 2e6, 400).astype(int)
    holdout = Holdout.of(class_rows, 0.1, seed=0, most_rows=168_000)
    assert holdout.held_rows.min() == 1
    assert holdout.held_rows.sum() == pytest.approx(168_000, rel=0.01)
    np.testing.assert_allclose(holdout.held_rows * holdout.factors, class_rows / 10, atol=0.5)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.floats(0.05, 0.9), st.data())
def test_the_held_out_rows_do_not_depend_on_the_blocks(labels, fraction, data):
    codes, cut = np.array(labels), data.draw(st.integers(0, len(labels)))
    holdout = Holdout.of(np.bincount(codes, minlength=4), fraction, seed=3)
    whole, head = (holdout.select(each, np.zeros(4, int)) for each in (codes, codes[:cut]))
    tail = holdout.select(codes[cut:], np.bincount(codes[:cut], minlength=4))
    assert whole.tolist() == [*head, *tail]
    assert np.bincount(codes[whole], minlength=4).tolist() == holdout.held_rows.tolist()
