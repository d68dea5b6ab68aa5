"""What the defaults find out by themselves: rows to drop, columns to rest, features to derive."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from clusters import on
from helpers import FailsAt, KeepLast, classifier, make_arrays, make_shops, resumable_sampling
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sklearn_xgbgpu._boosting.shared import grower, working_set
from sklearn_xgbgpu._data.kinds.dates import calendar_parts


def separable(n_rows, seed=0):
    """Twelve classes on a grid in the first two columns, and three columns of noise."""
    X = np.random.default_rng(seed).random((n_rows, 5), np.float32)
    return X, (X[:, 0] ** 2 * 4).astype(int) * 3 + (X[:, 1] * 3).astype(int)


@pytest.fixture
def samples(monkeypatch):
    """Lets small tables shed rows and be binned from a sample. Holds each fit's working set."""
    found, start = [], working_set.WorkingSet.__init__
    monkeypatch.setattr(working_set, "FEWEST_WORKING_ROWS", 500)
    monkeypatch.setattr(grower, "_FEWEST_ROWS_FOR_BINS", 1000)
    monkeypatch.setattr(grower, "_ROWS_A_BIN", 1)
    monkeypatch.setattr(
        working_set.WorkingSet, "__init__", lambda s, *a: found.append(s) or start(s, *a)
    )
    return found


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
def test_thinning_keeps_the_weight_and_the_accuracy(samples, form):
    (X, y), (X_test, y_test) = separable(20_000), separable(5000, seed=1)
    thinned, whole = (
        classifier(n_estimators=22, early_stopping=False, subsample=share).fit(form(X), y)
        for share in (None, 1)
    )
    assert samples[0].n_rows < len(y) / 3
    assert samples[0].rows.weights.sum() == pytest.approx(len(y), rel=0.1)
    assert samples[1].n_rows == len(y)
    assert thinned.score(form(X_test), y_test) > whole.score(form(X_test), y_test) - 0.005 > 0.97


def test_a_thinned_fit_resumes_exactly(samples, tmp_path, monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu._boosting.loop._CHECKPOINT_SHARE", np.inf)
    X, y = separable(8000)
    arguments = {
        "n_estimators": 14,
        "colsample_bynode": resumable_sampling().get("colsample_bynode"),
    }
    whole = classifier(early_stopping=False, **arguments).fit(X, y)
    model = classifier(early_stopping=FailsAt(9), checkpoint_dir=tmp_path, **arguments)
    with pytest.raises(OSError, match="power"):
        model.fit(X, y)
    assert samples[1].n_rows < len(y)
    model.set_params(early_stopping=KeepLast()).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))


def test_thinning_works_on_a_gpu(samples, card):
    model = classifier(n_estimators=22, early_stopping=False, device="cuda").fit(*separable(6000))
    assert samples[0].n_rows < 3000
    assert model.score(*separable(2000, seed=1)) > 0.97


@pytest.mark.parametrize("value", [0.0, None, "GBP", "Pound sterling", pd.Timestamp("2024-01-31")])
def test_constant_columns_change_neither_the_defaults_nor_the_splits(strategy, value):
    X, y = separable(2000)
    plain = pd.DataFrame(X).add_prefix("x")
    padded = plain.assign(**{f"same {i}": value for i in range(30)})
    first, second = (classifier(strategy=strategy).fit(rows, y) for rows in (plain, padded))
    assert first.params_ | {"unrelated": None} == second.params_ | {"unrelated": None}
    np.testing.assert_allclose(second.predict_proba(padded), first.predict_proba(plain), atol=1e-5)


def test_noise_columns_do_not_steal_the_splits_of_an_interaction():
    rng = np.random.default_rng(0)
    X = rng.integers(6, size=(6000, 4))
    y = abs(X[:, 0] - X[:, 1]) * 3 + (X[:, 2] + X[:, 3]) // 4
    padded = np.hstack([X, rng.random((len(X), 30))])
    plain, noisy = (
        classifier(n_estimators=30).fit(rows[:3000], y[:3000]).score(rows[3000:], y[3000:])
        for rows in (X, padded)
    )
    assert noisy > plain - 0.02 > 0.9


@pytest.mark.parametrize("n_features", [2, 3, 4])
def test_features_that_act_only_together_are_learned(n_features):
    """Screening finds up to three. Four it takes for noise, until a tree shows better."""
    X = np.random.default_rng(1).integers(2, size=(3000, 7)) * np.array([1, 1, 1, 1, 1, 2, 4])
    X = np.column_stack([X[:, :4], X[:, 4:].sum(axis=1)])
    y = X[:, :n_features].sum(axis=1) % 2 * 8 + X[:, 4]
    model = classifier(n_estimators=20).fit(X, y)
    assert model.params_["unrelated"] == [*range(n_features % 4, 4)]
    assert model.score(X, y) == 1


def with_marked_classes(n_rows, n_marked, seed):
    """Classes 12 to 15 look like the others, but for a flag, a threshold, a category and a gap."""
    X, y = make_arrays(n_rows, seed=seed)
    y[-4 * n_marked :] = 12 + np.arange(4 * n_marked) % 4
    rng = np.random.default_rng(seed)
    marks = {
        "flag": y == 12,
        "amount": rng.random(n_rows) + 2 * (y == 13),
        "kind": np.where(y == 14, "m", rng.choice(list("abyz"), n_rows)),
        "gap": np.where(y == 15, np.nan, rng.random(n_rows)),
    }
    return pd.DataFrame(X).add_prefix("x").assign(**marks), y


def assert_finds_the_marked_classes(model):
    X, y = with_marked_classes(400, 25, seed=1)
    predicted = model.predict(X)
    assert (predicted[y >= 12] == y[y >= 12]).mean() > 0.95
    assert (predicted[y < 12] < 12).all()


def test_a_rare_class_is_learned_from_the_feature_that_marks_it():
    rows = with_marked_classes(4000, 10, seed=0)
    assert_finds_the_marked_classes(classifier(n_estimators=30).fit(*rows))


def test_a_fit_resumes_exactly_between_two_markers(tmp_path, monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu._boosting.loop._CHECKPOINT_SHARE", np.inf)
    X, y = with_marked_classes(1500, 10, seed=0)
    whole = classifier(n_estimators=14).fit(X, y)
    model = classifier(n_estimators=14, early_stopping=FailsAt(9), checkpoint_dir=tmp_path)
    with pytest.raises(OSError, match="power"):
        model.fit(X, y)
    model.set_params(early_stopping=KeepLast()).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))


@on("dask")
def test_markers_work_when_one_rank_has_all_their_rows(cluster):
    model = classifier(n_estimators=14, backend=cluster.backend())
    model.fit(*with_marked_classes(1500, 10, seed=0))
    assert len(model.rows_per_worker_) == 2
    assert_finds_the_marked_classes(model.set_params(backend="local"))


def test_markers_work_on_a_gpu(card):
    model = classifier(n_estimators=14, device="cuda").fit(*with_marked_classes(1500, 10, seed=0))
    assert_finds_the_marked_classes(model)


@pytest.mark.parametrize(("share", "expected"), [(1, 1), (0.5, 6)])
def test_xgboost_is_reconfigured_only_for_a_change(monkeypatch, share, expected):
    calls, set_param = [], xgboost.Booster.set_param
    monkeypatch.setattr(
        xgboost.Booster, "set_param", lambda s, *a: calls.append(a[0]) or set_param(s, *a)
    )
    classifier(colsample_bytree=1, colsample_bynode=share).fit(*make_arrays())
    assert sum("gamma" in each for each in calls) == expected


def test_a_column_of_one_value_and_gaps_is_not_constant():
    y = np.arange(600) % 12
    X = pd.DataFrame({"a": np.where(y == 3, 1.0, np.nan), "b": np.where(y == 5, "x", None), "c": 1})
    model = classifier(strategy="shared").fit(X, y)
    assert model.params_["unrelated"] == [2]
    assert model.predict(X.iloc[[3, 5]]).tolist() == [3, 5]


@pytest.mark.parametrize("seed", range(6))
def test_no_useful_column_is_starved(seed):
    model = classifier(n_estimators=12, random_state=seed).fit(*separable(2000))
    assert model.score(*separable(1000, seed=1)) > 0.95


def test_noise_columns_are_offered_to_few_trees():
    X, y = separable(4000)
    y[::10] = np.random.default_rng(0).permutation(y[::10])

    def share_of_noise(**arguments):
        splits = classifier(n_estimators=20, **arguments).fit(X, y).get_booster().get_score()
        return sum(splits.get(f"f{index}", 0) for index in (2, 3, 4)) / sum(splits.values())

    assert share_of_noise() < 0.7 * share_of_noise(colsample_bytree=1)


@pytest.mark.parametrize("n_categories", [400, 1500])
def test_many_categories_are_strong_as_signal_and_harmless_as_noise(strategy, n_categories):
    (X, y), rng = make_arrays(6000, 10), np.random.default_rng(0)
    plain = pd.DataFrame(X[:, :3], columns=list("abc"))
    codes = rng.integers(n_categories // 10, size=len(y)) * 10 + y
    signal = rng.permutation(n_categories)[codes]

    def accuracy(frame):
        model = classifier(strategy=strategy, n_estimators=12).fit(frame[:4500], y[:4500])
        return model.score(frame[4500:], y[4500:])

    without = accuracy(plain)
    assert accuracy(plain.assign(it=rng.permutation(signal).astype(str))) > without - 0.02
    assert accuracy(plain.assign(it=signal.astype(str))) > without + 0.1


def test_lookups_learn_what_each_category_favours():
    rows, new = make_shops(6000), make_shops(3000, seed=1)

    def loss(**arguments):
        model = classifier(n_estimators=12, early_stopping=False, **arguments)
        return model.fit(rows, "label", X_val=new).history_["log_loss"].min()

    assert loss() < 0.95 * loss(gamma=1e-9)  # raising it turns lookups off


@pytest.mark.parametrize("limit", [{"max_depth": 3}, {"xgb_params": {"max_leaves": 8}}], ids=str)
def test_lookups_keep_to_a_limit_on_the_trees(limit):
    model = classifier(**limit).fit(make_shops(3000), "label")
    assert max(tree.n_leaves for tree in model._model.trees.trees) == 8


def test_a_weekly_pattern_carries_over_to_later_dates(strategy):
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=500)})
    is_weekend = days["day"].dt.day_of_week >= 5
    model = classifier(strategy=strategy, n_estimators=20).fit(days[:400], is_weekend[:400])
    assert model.score(days[400:], is_weekend[400:]) == 1
    assert model.feature_importances_.tolist() == [1]


@given(st.lists(st.integers(-4 * 10**9, 4 * 10**9), min_size=1))
def test_calendar_parts_are_those_of_pandas(seconds):
    times = pd.to_datetime(seconds, unit="s")
    names = "time_of_day", "weekday", "day_of_month", "month"
    expected = [(times - times.normalize()).seconds, times.day_of_week, times.day, times.month]
    np.testing.assert_array_equal(list(calendar_parts(np.divide(seconds, 86400), names)), expected)


def test_a_missing_value_is_told_from_both_ends_of_its_column():
    y = np.arange(1200) % 12
    X = np.where(y == 5, np.nan, y - 6.0)[:, None]
    assert classifier(n_estimators=12).fit(X, y).score(X, y) == 1
