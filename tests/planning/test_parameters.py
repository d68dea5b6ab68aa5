"""Arguments mean what they say, and `params_` can be passed back."""

import numpy as np
import pytest
import xgboost
from helpers import classifier, make_arrays, make_notes, make_shops
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu._planning import parameters
from sklearn_xgbgpu._planning.recipe import Problem
from sklearn_xgbgpu._planning.relevance import Relevance

CHANGES = {
    "learning_rate": st.sampled_from([0.1, 0.125, 0.25, 0.3]),
    "max_depth": st.sampled_from(["auto", 3, 12, 16]),
    "min_child_weight": st.sampled_from([0, 1, 5]),
    "subsample": st.sampled_from(["auto", 0.5, 1]),
    "colsample_bynode": st.sampled_from(["auto", 0.5, 1]),
    "reg_lambda": st.sampled_from(["auto", 0.1, 6, 20]),
    "gamma": st.sampled_from([0, 1]),
}


@given(
    strategy=st.sampled_from(["shared", "per_class"]),
    arguments=st.fixed_dictionaries({}, optional=CHANGES),
    job=st.builds(
        Problem,
        st.integers(10, 10**8),
        st.integers(1, 50).map(Relevance.assumed),
        st.integers(2, 5000),
        st.sampled_from(["cpu", "cuda"]),
        st.floats(1e-3, 1e3),
        st.booleans(),
    ),
)
def test_numbers_are_used_as_given_and_params_resolve_to_themselves(strategy, arguments, job):
    params = parameters.resolve(strategy, arguments, **job._asdict())
    assert all(params[name] == value for name, value in arguments.items() if value != "auto")
    named = {name: params[name] for name in parameters.NAMED}
    assert parameters.resolve(strategy, named, **job._asdict()) == params


@pytest.mark.parametrize("make", [make_shops, make_notes])
def test_params_passed_back_give_the_same_model(strategy, make):
    rows = make(1500)
    weights = np.random.default_rng(0).uniform(1, 9, len(rows))
    first = classifier(strategy=strategy).fit(rows, "label", weights)
    shown = {name: first.params_[name] for name in first.params_.keys() & first.get_params()}
    assert shown.keys() >= set(parameters.NAMED)
    second = classifier(strategy=strategy, **shown).fit(rows, "label", weights)
    assert second.params_ == first.params_
    np.testing.assert_array_equal(second.predict_proba(rows), first.predict_proba(rows))


def test_a_linear_start_changes_the_defaults_but_not_the_users_rate():
    rows = make_notes()
    plain = classifier().fit(rows.drop(columns="note"), "label").params_
    started, rate = classifier().fit(rows, "label").params_, plain["learning_rate"]
    assert started["learning_rate"] == rate / 2
    assert (plain["grow_policy"], started["grow_policy"]) == ("lossguide", "depthwise")
    told = classifier(learning_rate=rate).fit(rows, "label").params_
    assert told["learning_rate"] == rate


@pytest.mark.parametrize("limit", ["gamma", "min_child_weight"])
@pytest.mark.parametrize("value", [0, 2])
def test_only_a_stricter_limit_ends_lookups(limit, value):
    job = Problem(n_rows=1000, relevance=Relevance.assumed(3), n_classes=20, device="cpu")
    params = parameters.resolve("shared", {limit: value}, **job._asdict())
    assert (params["lookup_leaves"] > 0) == (value == 0)


def test_a_number_that_equals_the_default_is_not_taken_for_auto():
    X, y = make_arrays()
    default = classifier().fit(X, y)
    assert default.params_["reg_lambda"] == default.params_["max_depth"] == "auto"
    value = default.params_["lambda_per_error"]
    same, near = (
        classifier(reg_lambda=v).fit(X, y).predict_proba(X) for v in (value, value + 1e-6)
    )
    np.testing.assert_allclose(same, near, atol=1e-4)
    assert np.abs(same - default.predict_proba(X)).max() > 1e-3
    for depth in (15, 16, 17):
        params = classifier(n_estimators=1, max_depth=depth).fit(X, y).params_
        assert (params["max_leaves"], params["grow_policy"]) == (0, "depthwise")


@pytest.mark.parametrize(
    "name", ["rate_drop", "one_drop", "skip_drop", "multi_projection_ratio", "refresh_leaf"]
)
def test_what_cannot_be_honoured_everywhere_is_refused(name):
    with pytest.raises(ValueError, match=f"`xgb_params` .*'{name}'"):
        classifier(strategy="per_class", xgb_params={name: 1}).fit(*make_arrays())


def test_no_fit_calls_the_function_that_mlflow_logs(strategy, monkeypatch):
    monkeypatch.delattr(xgboost, "train")
    model = classifier(strategy=strategy, xgb_params={"max_leaves": 4}).fit(*make_arrays())
    assert model.params_["max_leaves"] == 4
