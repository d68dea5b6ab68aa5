"""Pickles and copies of the estimator."""

import copy
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import KeepLast, StopsAt, classifier, make_frame
from sklearn.base import clone

import sklearn_xgbgpu
from sklearn_xgbgpu import (
    DaskBackend,
    OptunaPruning,
    Patience,
    RayBackend,
    SparkBackend,
    TimeBudget,
    XGBGPUClassifier,
)
from sklearn_xgbgpu._model.file_format import FORMAT_VERSION

FRAME = make_frame(400)
FORMATS = Path(__file__).parents[1] / "formats"


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def imported_by(value):
    """Protocol 3 is the last that spells out a module and a name in one opcode."""
    operations = pickletools.genops(pickle.dumps(value, protocol=3))
    return {name.replace(" ", ".") for opcode, name, _ in operations if opcode.name == "GLOBAL"}


@pytest.fixture(scope="module")
def fitted():
    return classifier(n_estimators=2, early_stopping=True).fit(FRAME, "label")


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("backend", [DaskBackend, RayBackend, SparkBackend])
def test_a_pickle_names_only_what_is_public(fitted, is_fitted, backend):
    policy = TimeBudget(60) | Patience() | OptunaPruning(optuna.create_study().ask())
    model = copy.copy(fitted) if is_fitted else classifier()
    model.set_params(early_stopping=policy, backend=backend())
    names = {"XGBGPUClassifier", "TimeBudget", "Patience", "OptunaPruning", backend.__name__}
    assert names <= set(sklearn_xgbgpu.__all__)
    # `_operator` is where Python itself says that `operator.or_` lives.
    assert imported_by(model) == {"_operator.or_", *(f"sklearn_xgbgpu.{name}" for name in names)}
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(model)) if type(text) is str]
    assert [text for text in texts if text.startswith("_")] == ["_operator"]


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy, copy.copy])
def test_every_attribute_comes_back(duplicate):
    model = classifier(n_estimators=2, early_stopping=True).set_callbacks(
        StopsAt(9, FRAME, FRAME["label"])
    )
    model.fit(FRAME, "label")
    model.owner, model.best_score_ = "payments team", -1.0
    model.class_report_["price"] = 3
    other = duplicate(model)
    assert vars(other).keys() == vars(model).keys()
    for name, value in vars(model).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(other, name), value)
        elif not name.startswith("_"):
            np.testing.assert_equal(getattr(other, name), value)
    assert other._skl_callbacks[0].events == ["setup", "teardown"]
    np.testing.assert_array_equal(other.predict_proba(FRAME), model.predict_proba(FRAME))
    assert (other.get_booster() is model.get_booster()) == (duplicate is copy.copy)


def test_joblib_stores_it(fitted, tmp_path):
    joblib.dump(fitted, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    np.testing.assert_array_equal(loaded.predict_proba(FRAME), fitted.predict_proba(FRAME))


@pytest.mark.parametrize(
    "policy",
    [Patience(3) | Patience(4), TimeBudget(1) | Patience(), TimeBudget(1) | TimeBudget(2)],
    ids=repr,
)
def test_joined_policies_keep_their_order(policy):
    assert repr(round_trip(policy)) == repr(policy)
    assert repr(clone(classifier(early_stopping=policy)).early_stopping) == repr(policy)


def test_a_users_policy_keeps_its_own_module():
    assert "helpers.KeepLast" in imported_by(classifier(early_stopping=KeepLast()))


def test_an_argument_newer_than_the_pickle_gets_its_default(fitted):
    older = copy.copy(fitted)
    del older.validation_fraction
    assert round_trip(older).get_params() == fitted.get_params()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "name",
    ["v1/pipeline-private-names", *(f"v{n}/pipeline" for n in range(1, FORMAT_VERSION + 1))],
)
def test_pickles_of_every_release_load(name):
    path = FORMATS / f"{name}.pkl"
    rows = pd.read_parquet(path.with_name("rows.parquet"))
    pipeline = pickle.loads(path.read_bytes())
    model = pipeline[-1]
    assert repr(model.early_stopping) == (
        f"{Patience(3)!r} | {TimeBudget(600)!r} | OptunaPruning(trial)"
    )
    assert (type(model.backend), model.backend.max_restarts) == (DaskBackend, 5)
    assert model.classes_.tolist() == model.class_report_.index.tolist() == sorted({*rows["label"]})
    assert len(model.history_) == 2 and model.memory_plan_.fits
    assert (model.text_features_, model.calibration_factor_) == ([], None)
    assert type(model) is XGBGPUClassifier
    assert all(each.startswith(("sklearn_xgbgpu.", "_operator.")) for each in imported_by(model))
    assert not any("._" in each for each in imported_by(model))

    numbers, expected = rows[["amount", "b"]], np.load(path.with_suffix(".npy"))
    model.set_params(backend="local")
    np.testing.assert_allclose(pipeline.predict_proba(numbers[:20]), expected, atol=1e-6)
    model.set_params(early_stopping=False, warm_start=True, n_estimators=3)
    assert model.fit(pipeline[0].transform(numbers), rows["label"]).best_iteration_ == 2
