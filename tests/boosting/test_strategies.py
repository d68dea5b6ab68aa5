"""Both strategies against other implementations."""

import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import classifier, exact_macro_recall, make_arrays, make_frame
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from sklearn_xgbgpu._planning import parameters
from sklearn_xgbgpu._utils import xgboost_version


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"subsample": 0.6, "colsample_bynode": 0.5, "xgb_params": {"eta": 0.1}},
        {"tree_method": "approx"},
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_per_class_is_stock_xgboost(arguments, is_weighted):
    frame = make_frame().drop(columns=["card", "day"]).astype({"shop": "category"})
    y = frame.pop("label")
    weights = np.linspace(0.5, 2, len(y)) if is_weighted else None
    model = classifier(strategy="per_class", **arguments).fit(frame, y, weights)
    options = {
        "label": y.astype("category").cat.codes,
        "weight": weights,
        "enable_categorical": True,
    }
    if "tree_method" in arguments:
        matrix = xgboost.DMatrix(frame, **options)
    else:
        matrix = xgboost.QuantileDMatrix(frame, max_bin=model.params_["max_bin"], **options)
    # The arguments come last, or one that never reached `params_` would be lost on both sides.
    asked = {name: value for name, value in arguments.items() if name != "xgb_params"}
    if "xgb_params" in arguments:
        asked["learning_rate"] = arguments["xgb_params"]["eta"]
    stock = xgboost.train(model.params_ | asked, matrix, 6)
    np.testing.assert_allclose(model.predict_proba(frame), stock.inplace_predict(frame), atol=1e-6)


def test_two_classes_are_stock_logistic_trees_in_a_softprob_model():
    frame = make_frame(n_classes=2).drop(columns=["card", "day"]).astype({"shop": "category"})
    y = frame.pop("label") == "class 01"
    model = classifier(n_estimators=3, early_stopping=False, warm_start=True).fit(frame, y)
    model.set_params(n_estimators=6).fit(frame, y, X_val=frame, y_val=y)
    options = {"n_estimators": 6, "max_delta_step": 4, "enable_categorical": True}
    expected = xgboost.XGBClassifier(**options).fit(frame, y).predict_proba(frame)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-5)
    assert model.history_["log_loss"].iloc[-1] == pytest.approx(log_loss(y, expected), abs=1e-5)
    assert "multi:softprob" in model.get_booster().save_config()


@pytest.mark.parametrize("text_features", [[], ["card"]])
def test_shared_leaves_match_a_plain_reference(text_features, monkeypatch):
    """Rebuilds every leaf value in NumPy, from nothing but XGBoost's leaf of each row."""
    monkeypatch.setattr("sklearn_xgbgpu._fit.dataset._HIDDEN_SHARE", 0)
    frame = make_frame(9000)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(frame))
    rate, smoothing, limit = 0.4, 2.0, 1.5
    model = classifier(
        strategy="shared",
        early_stopping=False,
        learning_rate=rate,
        reg_lambda=smoothing,
        max_delta_step=limit,
        gamma=1e-9,  # no lookups, which take bolder steps
        text_features=text_features,
        warm_start=True,
    )
    if text_features:  # on more rows, so that these start from the margins that it predicts
        more = pd.concat([frame, frame.assign(c=frame["c"] + 1e-3)])
        model.set_params(n_estimators=1).fit(more, "label", np.tile(weights, 2))
    model.set_params(n_estimators=4).fit(frame, "label", weights)

    onehot = pd.get_dummies(frame["label"]).to_numpy(float)
    margins = np.tile(np.log(weights @ onehot / weights.sum()), (len(frame), 1))
    booster = model.get_booster()
    if text_features:
        margins = booster[:1].predict(model.to_dmatrix(frame), output_margin=True).astype(float)
    forest = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    leaves_by_tree = booster.predict(model.to_dmatrix(frame), pred_leaf=True).T.astype(int)
    for tree, leaves in list(zip(forest, leaves_by_tree, strict=True))[len(text_features) :]:
        p, below = softmax(margins, axis=1), defaultdict(list)
        for leaf in np.unique(leaves):
            node = leaf
            while 0 <= node < len(tree["parents"]):
                below[node].append(leaf)
                node = tree["parents"][node]
        ratios = {}
        for node in sorted(below):
            rows, above = np.isin(leaves, below[node]), ratios.get(tree["parents"][node], 1)
            lacking = weights[rows] @ (onehot * (1 - p))[rows]
            claimed = weights[rows] @ ((1 - onehot) * p)[rows]
            ratios[node] = above * (lacking + smoothing) / (claimed * above + smoothing)
        expected = rate * np.log([ratios[leaf] for leaf in leaves]).clip(-limit, limit)
        values = np.reshape(tree["leaf_weights"], (-1, onehot.shape[1]))
        stored = values[np.array(tree["right_children"])[leaves]]
        # Leaves are rounded to 127 steps a side, and p to a thousandth in each round.
        np.testing.assert_allclose(stored, expected, atol=abs(expected).max() / 254 + 2e-3 * rate)
        margins += stored
    np.testing.assert_allclose(model.predict_proba(frame), softmax(margins, axis=1), atol=1e-5)


def test_defaults_do_not_overshoot_on_rare_classes(strategy):
    y = np.repeat(np.arange(7), [40_000, *[300] * 6])
    X = np.random.default_rng(0).normal(size=(len(y), 1)) + np.where(y, 8 + 2 * y, 0)[:, None]

    def losses(**arguments):
        model = classifier(n_jobs=1, max_bin=1024, **arguments).fit(X, y, X_val=X, y_val=y)
        return model.history_["log_loss"]

    assert losses(strategy=strategy).is_monotonic_decreasing
    stock = losses(strategy="per_class", max_delta_step=0, min_child_weight=1)
    assert stock.is_monotonic_decreasing == (xgboost_version.VERSION >= (3, 5))


def test_per_class_splits_on_sets_of_categories():
    """Left to itself, XGBoost 3.5 would take one category at a time."""
    codes = np.arange(2400) % 40
    frame = pd.DataFrame({"code": codes.astype(str)})
    model = classifier(n_estimators=2, max_depth=1).fit(frame, codes * 7 % 40 % 3)
    assert model.score(frame, codes * 7 % 40 % 3) == 1


def test_auto_goes_by_the_classes_and_by_what_can_be_honoured():
    wide = make_arrays(n_classes=parameters.FEWEST_CLASSES_TO_SHARE)
    narrow = make_arrays(n_classes=parameters.FEWEST_CLASSES_TO_SHARE - 1)
    assert classifier().fit(*wide).strategy_ == "shared"
    assert classifier().fit(*narrow).strategy_ == "per_class"
    assert classifier(tree_method="approx").fit(*wide).strategy_ == "per_class"
    assert classifier(xgb_params={"num_parallel_tree": 2}).fit(*wide).strategy_ == "per_class"


TWO_VALUES = {
    "learning_rate": (0.3, 0.1),
    "max_depth": (6, 2),
    "max_bin": (256, 8),
    "min_child_weight": (2, 100),
    "max_delta_step": (4, 0.1),
    "subsample": (1, 0.5),
    "colsample_bytree": (1, 0.5),
    "colsample_bynode": (1, 0.2),
    "reg_lambda": (1, 20),
    "reg_alpha": (0, 3),
    "gamma": (1e-9, 20),
    "max_leaves": (32, 4),
    "interaction_constraints": ([list(range(7))], [["amount"], ["b", "c"]]),
}


@pytest.mark.parametrize("name", TWO_VALUES)
def test_no_parameter_is_ignored(strategy, name):
    """Both fits set it, since changing some of them switches off an adaptive default."""
    frame = make_frame(400)

    def probabilities(value):
        given = {name: value} if name in parameters.NAMED else {"xgb_params": {name: value}}
        model = classifier(strategy=strategy, n_estimators=2, **given)
        return model.fit(frame, "label").predict_proba(frame)

    one, other = map(probabilities, TWO_VALUES[name])
    assert np.abs(one - other).max() > 1e-3


def test_balanced_weights_equal_scikit_learns(strategy):
    X, y = make_arrays()
    by_row = classifier(strategy=strategy).fit(X, y, compute_sample_weight("balanced", y))
    by_class = classifier(strategy=strategy, class_weight="balanced").fit(X, y)
    np.testing.assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-20, 1e-9, 1e-3, 1e20])
def test_the_scale_of_the_weights_does_not_matter(strategy, scale):
    X, y = make_arrays()
    scaled = classifier(strategy=strategy).fit(X, y, np.full(len(y), scale))
    assert (scaled.predict(X) == classifier(strategy=strategy).fit(X, y).predict(X)).mean() > 0.97


def test_a_class_of_no_weight_is_never_predicted(strategy):
    X, y = make_arrays()
    model = classifier(strategy=strategy, class_weight={0: 0}, prior_correction=1.5).fit(X, y)
    assert 0 not in model.predict(X)


def test_prior_correction_shifts_the_intercept(strategy):
    X, y = make_arrays()
    plain, corrected = (
        classifier(strategy=strategy, prior_correction=tau).fit(X, y) for tau in (0.0, 0.8)
    )
    expected = softmax(np.log(plain.predict_proba(X)) - 0.8 * np.log(np.bincount(y)), axis=1)
    np.testing.assert_allclose(corrected.predict_proba(X), expected, atol=1e-5)
    np.testing.assert_array_equal(corrected.predict(X), expected.argmax(axis=1))


def test_auto_correction_raises_macro_recall(strategy):
    (X, y), (X_val, y_val), (X_test, y_test) = (make_arrays(3000, 40, seed=s) for s in range(3))
    plain, corrected = (
        classifier(strategy=strategy, prior_correction=tau).fit(X, y, X_val=X_val, y_val=y_val)
        for tau in (0.0, "auto")
    )
    assert plain.prior_correction_ == 0 < corrected.prior_correction_
    recalls = [exact_macro_recall(y_test, model.predict(X_test)) for model in (plain, corrected)]
    assert recalls[1] > recalls[0] + 0.03


def test_threads_do_not_change_the_model():
    X, y = make_arrays(20_000)
    one, two = (classifier(n_jobs=n).fit(X, y).predict_proba(X) for n in (1, 2))
    np.testing.assert_allclose(one, two, atol=1e-6)


def test_two_classes_are_learned_in_every_round():
    X, y = make_arrays(n_classes=2)
    model = classifier(strategy="shared", n_estimators=12).fit(X, y, X_val=X, y_val=y)
    assert (np.diff(np.log(model.history_["log_loss"])) < -0.01).all()


def test_thousands_of_classes_make_a_model_of_four_bytes_a_leaf_and_class():
    X, y = make_arrays(6000, 2000)
    model = classifier(n_estimators=2, max_depth=5, early_stopping=False).fit(X, y)
    assert model.predict_proba(X[:3]).shape == (3, 2000)
    assert len(model.get_booster().save_raw()) < 2 * 32 * 2000 * 4 + 500_000
