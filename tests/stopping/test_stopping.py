"""Scores, policies and the held-out split."""

import numpy as np
import pandas as pd
import pytest
from helpers import KeepLast, classifier, exact_macro_recall, make_arrays, make_frame
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from sklearn_xgbgpu import Patience, StoppingPolicy, TimeBudget
from sklearn_xgbgpu._data.holdout import Holdout
from sklearn_xgbgpu._fit.settings import Settings


def history(recall, loss=1.0, found=1.0):
    return pd.DataFrame(
        {"macro_recall": recall, "plain_log_loss": loss, "log_loss": loss, "classes_found": found}
    )


def stops_after(policy, rounds):
    return next((n for n in range(1, len(rounds) + 1) if policy.should_stop(rounds[:n])), None)


@pytest.mark.parametrize("correction", [0.0, 0.7, "auto"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_reported_scores_equal_scikit_learns(strategy, correction, is_weighted):
    frame, val = make_frame(3000), make_frame(seed=1).query("label != 'class 03'")
    weights = (
        np.random.default_rng(0).random(len(val), np.float32).astype(float) if is_weighted else None
    )
    model = classifier(strategy=strategy, prior_correction=correction)
    model.fit(frame, "label", X_val=val, sample_weight_val=weights)
    truth, predicted = val["label"], model.predict(val)
    best = model.history_.iloc[model.best_iteration_]
    options = {"labels": np.unique(truth), "sample_weight": weights}

    assert model.best_score_ == best["macro_recall"] == model.history_["macro_recall"].max()
    assert model.best_score_ == pytest.approx(
        exact_macro_recall(truth, predicted, weights), abs=1e-12
    )
    assert best["macro_f1"] == pytest.approx(
        metrics.f1_score(truth, predicted, average="macro", **options)
    )
    assert best["accuracy"] == pytest.approx(
        metrics.accuracy_score(truth, predicted, sample_weight=weights)
    )
    loss = metrics.log_loss(
        truth, model.predict_proba(val), labels=model.classes_, sample_weight=weights
    )
    assert best["log_loss"] == pytest.approx(loss, rel=1e-4)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, predicted, **options)
    report = model.class_report_.drop("class 03")
    np.testing.assert_allclose(report[["precision", "recall"]].fillna(0).T, [precision, recall])
    assert best["tail_recall"] == pytest.approx(
        report.nsmallest(5, "training_rows")["recall"].mean()
    )


def test_an_unseen_validation_label_is_a_miss_with_one_warning(strategy):
    frame, val = make_frame(), make_frame(seed=1)
    val.loc[:9, "label"] = ["new", "newer"] * 5
    with pytest.warns(UserWarning, match="2 label.*misses") as caught:
        model = classifier(strategy=strategy).fit(frame, "label", X_val=val)
    assert len(caught) == 1
    assert "new" not in model.classes_
    assert model.class_report_.loc["new"].tolist()[:3] == [0, 5, 0]
    assert model.best_score_ == pytest.approx(exact_macro_recall(val["label"], model.predict(val)))


def test_the_best_round_is_restored(strategy):
    (X, y), (X_val, y_val) = make_arrays(400), make_arrays(seed=1)
    model = classifier(strategy=strategy, n_estimators=200, early_stopping_rounds=4)
    model.fit(X, y, eval_set=[(X_val, y_val)])
    assert len(model.history_) == model.best_iteration_ + 1 + 4
    shorter = classifier(strategy=strategy, n_estimators=model.best_iteration_ + 1).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X_val), shorter.predict_proba(X_val))


def test_direction_comes_from_the_metric_and_not_its_name():
    rising = history(np.linspace(0.1, 0.9, 10), loss=np.linspace(0.1, 0.9, 10))
    assert Patience(3).best_round(rising) == 9
    assert stops_after(Patience(3), rising) is None
    assert Patience(3, "log_loss").best_round(rising) == 0
    assert stops_after(Patience(3, "log_loss"), rising) == 4
    with pytest.raises(ValueError, match="greater_is_better"):
        Patience(metric=lambda counts: 0)


def test_min_delta_is_against_the_last_real_improvement():
    creeping = history(np.arange(30) * 0.001)
    assert stops_after(Patience(5, min_delta=0.01), creeping) == 6
    assert stops_after(Patience(5, min_delta=0.0035), creeping) is None


def test_a_flat_start_does_not_stop_the_fit():
    X, y = make_arrays(3000, 30)
    model = classifier(
        strategy="shared", n_estimators=60, learning_rate=0.01, early_stopping_rounds=2
    )
    recall = model.fit(X, y, X_val=X, y_val=y).history_["macro_recall"]
    assert recall[0] == recall[3] == pytest.approx(1 / 30)
    assert model.best_score_ > 0.1
    hopeless = history([0.01] * 9, found=0.01)
    assert stops_after(Patience(2), hopeless) == 3


def test_following_the_loss_rides_out_a_lucky_round():
    lucky = history([0.5, 0.9, *[0.6] * 18], loss=[*np.linspace(2, 1, 10), *[1] * 10])
    assert stops_after(Patience(3), lucky) == 5
    assert stops_after(Patience(3, follow_loss=True), lucky) == 13
    tied = history([1.0] * 3, loss=[0.3, 0.1, 0.2])
    assert (Patience().best_round(tied), Patience(follow_loss=True).best_round(tied)) == (0, 1)


@pytest.mark.parametrize("rounds", [1, 3, 9])
def test_the_loss_is_of_the_chosen_correction_even_where_that_has_just_changed(rounds):
    X, y = make_arrays(2000, 20)
    model = classifier(prior_correction="auto", n_estimators=rounds, early_stopping=KeepLast())
    model.fit(X[:1500], y[:1500], X_val=X[1500:], y_val=y[1500:])
    expected = metrics.log_loss(y[1500:], model.predict_proba(X[1500:]), labels=model.classes_)
    assert model.prior_correction_ > 0
    assert model.history_["log_loss"].iloc[-1] == pytest.approx(expected, rel=1e-4)


def test_a_custom_metric_picks_the_round_and_the_correction():
    def worst_miss_rate(counts):
        return 1 - np.nanmin(counts.recall)

    frame, val = make_frame(), make_frame(seed=1)
    policy = Patience(3, worst_miss_rate, greater_is_better=False) | TimeBudget(600)
    model = classifier(early_stopping=policy, prior_correction="auto").fit(
        frame, "label", X_val=val
    )
    recall = metrics.recall_score(val["label"], model.predict(val), average=None)
    assert (
        model.best_score_
        == model.history_["worst_miss_rate"].min()
        == pytest.approx(1 - recall.min())
    )


def test_a_users_policy_is_a_few_lines():
    class GoodEnough(StoppingPolicy):
        def should_stop(self, history):
            return history["macro_recall"].iloc[-1] >= 0.6

    model = classifier(n_estimators=100, early_stopping=GoodEnough()).fit(make_frame(), "label")
    assert (model.history_["macro_recall"] >= 0.6).tolist() == [False] * model.best_iteration_ + [
        True
    ]


def test_time_budget():
    seconds = pd.DataFrame({"seconds": [1.0, 3, 5, 7, 9, 11]})
    assert stops_after(TimeBudget(8), seconds) == 4
    model = classifier(early_stopping=TimeBudget(1e-6)).fit(make_frame(6000), "label")
    assert (len(model.history_), model.rows_per_worker_, model.best_score_) == (1, [6000], None)


def test_when_rows_are_held_out():
    small, large = make_frame(1000), make_frame(5000)
    assert classifier().fit(small, "label").rows_per_worker_ == [1000]
    assert classifier(early_stopping=False).fit(large, "label").rows_per_worker_ == [5000]
    assert classifier().fit(large, "label").rows_per_worker_ == [pytest.approx(4500, abs=6)]
    model = classifier(early_stopping=True, validation_fraction=0.3).fit(small, "label")
    assert model.rows_per_worker_ == [pytest.approx(700, abs=6)]


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=200),
    st.floats(0.01, 0.99),
    st.integers(0, 200),
    st.integers(0, 2**31 - 1),
)
def test_holdout_is_per_class_and_ignores_how_rows_are_divided(codes, fraction, cut, seed):
    codes = np.array(codes, np.int32)
    totals = np.bincount(codes, minlength=6)
    holdout = Holdout.of(totals, fraction, seed)
    whole, seen = holdout.select(codes, np.zeros(6, int)), np.zeros(6, int)
    in_parts = [holdout.select(part, seen) for part in (codes[:cut], codes[cut:])]
    np.testing.assert_array_equal(np.concatenate(in_parts), whole)
    held = np.bincount(codes[whole], minlength=6)
    assert (np.abs(held - fraction * totals) <= 1).all()
    assert ((held < totals) | (totals == 0)).all()


@pytest.mark.parametrize("n_classes", [10, 11])
def test_few_classes_stop_no_later_than_xgboost_would(n_classes):
    policy = Settings(classifier().get_params()).policy(True, n_classes)
    rounds = np.arange(26)
    overfitting = pd.DataFrame(
        {"macro_recall": rounds / 100, "plain_log_loss": 1 + abs(rounds - 5), "classes_found": 1}
    )
    assert not policy.should_stop(overfitting[:-1])
    assert policy.should_stop(overfitting) == (n_classes == 10)


def test_a_custom_metric_is_never_overwritten_by_another_column():
    X, y = make_arrays(300, 3)
    names = classifier(n_estimators=1).fit(X, y, X_val=X, y_val=y).history_.columns
    for name in names:

        def metric(counts):
            return -7.0

        metric.__name__ = name
        model = classifier(
            n_estimators=1, early_stopping=Patience(1, metric, greater_is_better=True)
        )
        assert model.fit(X, y, X_val=X, y_val=y).best_score_ == -7
        assert model.history_[name].iloc[0] != -7
