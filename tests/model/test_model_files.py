"""Saved models and checkpoints."""

import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import xgboost
from clusters import s3_server
from fsspec.implementations.local import LocalFileOpener
from helpers import (
    FailsAt,
    KeepLast,
    classifier,
    make_arrays,
    make_frame,
    make_notes,
    resumable_sampling,
)
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu import DaskBackend, Patience, load_model
from sklearn_xgbgpu._data.holdout import Holdout
from sklearn_xgbgpu._model import model as model_module
from sklearn_xgbgpu._model import storage
from sklearn_xgbgpu._model.file_format import FORMAT_VERSION
from sklearn_xgbgpu._planning import parameters
from sklearn_xgbgpu._utils import xgboost_version

FRAME, VAL = make_frame(3000), make_frame(seed=1)
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("name", ["model.ubj", "model.json"])
def test_a_saved_model_is_whole(strategy, name, tmp_path):
    model = classifier(
        strategy=strategy,
        prior_correction="auto",
        early_stopping=Patience(3, "macro_f1"),
        class_weight={"class 01": np.float64(2)},
        max_depth=np.int64(4),
    ).fit(FRAME, "label", X_val=VAL)
    model.save_model(tmp_path / name)
    loaded = load_model(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    np.testing.assert_array_equal(loaded.predict_proba(VAL), model.predict_proba(VAL))
    assert vars(loaded).keys() == vars(model).keys()
    for attribute, value in vars(model).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(loaded, attribute), value)
        elif attribute != "_model":
            np.testing.assert_equal(getattr(loaded, attribute), value)

    stock = xgboost.Booster(model_file=tmp_path / name)
    assert json.loads(stock.save_config())["learner"]["objective"]["name"] == "multi:softprob"
    np.testing.assert_allclose(
        stock.predict(model.to_dmatrix(VAL)), model.predict_proba(VAL), atol=1e-7
    )


def test_stock_xgboost_alone_predicts_from_numbers(strategy, tmp_path):
    X, y = make_arrays()
    model = classifier(strategy=strategy, prior_correction=1.0).fit(X, y)
    model.save_model(tmp_path / "model.ubj")
    np.save(tmp_path / "X.npy", X)
    code = """
import sys; sys.modules.update(sklearn=None, pandas=None)
import fsspec
import numpy, xgboost
booster = xgboost.Booster(model_file="model.ubj")
numpy.save("p.npy", booster.predict(xgboost.DMatrix(numpy.load("X.npy"))))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), model.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("calibration", [None, "temperature"])
@pytest.mark.parametrize("is_named", [True, False])
def test_stock_xgboost_needs_a_linear_starts_margins(strategy, is_named, calibration, tmp_path):
    X = make_notes(300, 4)
    X, y = X.drop(columns="label") if is_named else X.to_numpy()[:, :2], X["label"]
    model = classifier(strategy=strategy, n_estimators=2, calibration=calibration).fit(X, y)
    model.save_model(tmp_path / "model.json")
    stock, raw = xgboost.Booster(model_file=tmp_path / "model.json"), np.zeros((5, 2))
    with pytest.raises(ValueError, match="Feature shape mismatch"):
        stock.inplace_predict(raw)
    with pytest.raises(ValueError, match="base_margin from to_dmatrix"):
        stock.predict(xgboost.DMatrix(raw))
    loaded = load_model(tmp_path / "model.json")
    for found in (stock.predict(loaded.to_dmatrix(X)), loaded.predict_proba(X)):
        np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-6)
    loaded.set_params(warm_start=True, n_estimators=3, early_stopping=False).fit(X, y)
    assert loaded.get_booster().num_features() == 3 and loaded.score(X, y) > 0.9


@pytest.mark.skipif(xgboost_version.VERSION < (3, 4), reason="3.2 has no SHAP for vector leaves")
def test_contributions_of_a_shared_model_add_up():
    model = classifier(max_depth=4).fit(FRAME, "label")
    booster, rows = model.get_booster(), model.to_dmatrix(VAL[:20])
    contributions = booster.predict(rows, pred_contribs=True).sum(axis=-1)
    np.testing.assert_allclose(contributions, booster.predict(rows, output_margin=True), atol=1e-4)


@pytest.fixture(scope="module")
def saved():
    model = classifier(n_estimators=2, max_depth=2).fit(FRAME[["amount", "label"]], "label")
    return bytes(model._model.to_bytes("ubj"))


@given(st.data())
def test_any_damage_is_refused(saved, data):
    position = data.draw(st.integers(0, len(saved) - 1))
    flipped = bytearray(saved)
    flipped[position] ^= data.draw(st.integers(1, 255))
    for damaged in (flipped, bytearray(saved[:position])):
        with pytest.raises(ValueError, match="'m.ubj' (is damaged|has format version)"):
            model_module.Model.from_bytes(damaged, "'m.ubj'")


def test_other_files_are_refused_by_name(saved, tmp_path):
    plain = xgboost.train({}, xgboost.DMatrix([[0]], [0]), 1).save_raw()
    for content, message in [
        (
            saved.replace(b"format %d" % FORMAT_VERSION, b"format 9"),
            "format version 9.*Upgrade",
        ),
        (plain, "not a sklearn_xgbgpu model"),
        (pickle.dumps([]), "not a sklearn_xgbgpu model"),
    ]:
        (tmp_path / "m.ubj").write_bytes(content)
        with pytest.raises(ValueError, match=f"m.ubj.*{message}"):
            load_model(tmp_path / "m.ubj")
    with pytest.raises(FileNotFoundError, match="none.ubj"):
        load_model(tmp_path / "none.ubj")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "model.ubj").write_text("the old model")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        classifier().fit(FRAME, "label").save_model(tmp_path / "model.ubj")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old model"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_saving_keeps_a_files_permissions_throughout(mode, tmp_path):
    path = tmp_path / "model.ubj"
    path.touch()
    path.chmod(mode)
    with storage.replacing(str(path)) as file:
        assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {mode}
        file.write(b"new")
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (mode, b"new")


def test_s3_needs_only_the_right_to_write_and_gains_no_bucket(monkeypatch):
    def deny(*_, **__):
        raise PermissionError("Access Denied")

    with s3_server() as options:
        s3, url = fsspec.filesystem("s3", **options), "s3://lake/run[1]/model.ubj"
        for attempt in (storage.make_folder, storage.check_writable):
            with pytest.raises(OSError, match="s3://lak/fit.*bucket"):
                attempt("s3://lak/fit", options)
        assert s3.ls("", refresh=True) == ["lake"]
        for name in ("rm", "rm_file", "mv", "ls", "isdir"):
            monkeypatch.setattr(s3, name, deny)
        storage.check_writable(url, options)
        storage.write_atomically(url, bytearray(b"whole"), options)
        with pytest.raises(KeyError), storage.replacing(url, options) as file:
            file.write(b"half")
            raise KeyError
        assert storage.read(url, options) == b"whole"


@pytest.mark.parametrize("step", ["write", "fsync"])
@pytest.mark.parametrize("name", ["model.ubj", "checkpoint.ubj"])
def test_a_full_disk_is_named_with_the_file(tmp_path, monkeypatch, name, step):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os if step == "fsync" else LocalFileOpener, step, full_disk)
    model = classifier(n_estimators=1, checkpoint_dir=None if name == "model.ubj" else tmp_path)
    with pytest.raises(OSError, match=f"write .*{name}': No space.*Make room") as caught:
        model.fit(FRAME, "label").save_model(tmp_path / name)
    assert (caught.value.errno, os.listdir(tmp_path)) == (errno.ENOSPC, [])


def test_a_copy_that_xgboost_saved_is_refused_with_that_cause(saved, tmp_path):
    booster = xgboost.Booster(model_file=bytearray(saved))
    as_json = booster.save_raw("json")
    booster.set_attr(owner="payments")
    for content in (as_json, booster.save_raw()):
        (tmp_path / "copy").write_bytes(content)
        with pytest.raises(ValueError, match="copy' is damaged.*XGBoost saved it again"):
            load_model(tmp_path / "copy")


def test_a_booster_is_built_only_on_request_and_keeps_attributes(strategy, tmp_path):
    model = classifier(strategy=strategy, n_estimators=2).fit(FRAME, "label")
    model.save_model(path := tmp_path / "m.ubj")
    assert xgboost.Booster(model_file=path).save_raw() == path.read_bytes()
    assert "booster" not in vars(model._model)
    model.get_booster().set_attr(owner="payments")
    model.save_model(path)
    assert load_model(path).get_booster().attr("owner") == "payments"
    model.get_booster().save_model(path)
    np.testing.assert_array_equal(load_model(path).predict_proba(VAL), model.predict_proba(VAL))


def test_no_address_or_credential_reaches_the_file(tmp_path):
    FRAME.to_parquet("memory://secret-lake/rows.parquet")
    model = classifier(checkpoint_dir=tmp_path / "secret", backend="local")
    model.fit("memory://secret-lake", "label")
    model.set_params(backend=DaskBackend("tcp://secret:1")).save_model(tmp_path / "model.ubj")
    for path in (tmp_path / "model.ubj", tmp_path / "secret" / "checkpoint.ubj"):
        assert b"secret" not in path.read_bytes()
    # The arguments are recorded by `fit`, so only the backend that it had could leak.
    assert load_model(tmp_path / "model.ubj").backend == "auto"


def test_predict_works_in_batches(monkeypatch):
    model, sizes = classifier().fit(FRAME, "label"), []
    expected, predict = model.predict(FRAME), model_module.Forest.outputs

    def spy(forest, rows, *others):
        sizes.append(len(rows))
        return predict(forest, rows, *others)

    monkeypatch.setitem(model_module._CELLS_AT_ONCE, "cpu", 12 * 1300)
    monkeypatch.setattr(model_module.Forest, "outputs", spy)
    np.testing.assert_array_equal(model.predict(FRAME), expected)
    assert sizes == [1300, 1300, 400]


def test_a_resumed_fit_equals_an_unbroken_one(strategy, tmp_path, caplog):
    arguments = {"strategy": strategy, "prior_correction": "auto", **resumable_sampling()}
    whole = classifier(early_stopping=KeepLast(), **arguments).fit(FRAME, "label", X_val=VAL)
    model = classifier(
        early_stopping=FailsAt(4), checkpoint_dir=f"memory://{tmp_path.name}", **arguments
    )
    with pytest.raises(OSError, match="power went out"):
        model.fit(FRAME, "label", X_val=VAL)
    with caplog.at_level("INFO", "sklearn_xgbgpu"):
        model.set_params(early_stopping=KeepLast()).fit(FRAME, "label", X_val=VAL)
    assert "from round" in caplog.text
    assert "from round 0" not in caplog.text
    np.testing.assert_array_equal(model.predict_proba(VAL), whole.predict_proba(VAL))
    assert model.history_["macro_recall"].equals(whole.history_["macro_recall"])


@pytest.mark.parametrize(
    ("arguments", "frame", "difference"),
    [
        ({"learning_rate": 0.1}, FRAME, "learning_rate"),
        ({"random_state": 3}, FRAME, "random_state"),
        ({"n_estimators": 1}, FRAME, "n_estimators"),
        ({"xgb_params": {"colsample_bylevel": 0.5}}, FRAME, "colsample_bylevel"),
        ({}, FRAME.assign(c=FRAME["c"].to_numpy()[::-1]), "data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path, arguments, frame, difference):
    model = classifier(n_estimators=2, checkpoint_dir=tmp_path).fit(FRAME, "label")
    before = (tmp_path / "checkpoint.ubj").read_bytes()
    with pytest.raises(ValueError, match=f"different: {difference}.*Delete it"):
        model.set_params(**arguments).fit(frame, "label")
    assert (tmp_path / "checkpoint.ubj").read_bytes() == before


def test_a_checkpoint_from_before_outliers_had_a_ceiling_resumes(tmp_path, monkeypatch):
    weights = np.r_[1e9, np.ones(len(FRAME) - 1)]
    model = classifier(n_estimators=2, checkpoint_dir=tmp_path, class_weight="balanced")
    with monkeypatch.context() as before:
        before.setattr("sklearn_xgbgpu._data.row_weights._ceiling", lambda *_: np.inf)
        seconds = model.fit(FRAME, "label", sample_weight=weights).history_["seconds"][0]
    model.set_params(n_estimators=3).fit(FRAME, "label", sample_weight=weights)
    assert model.history_["seconds"][0] == seconds


def test_a_checkpoint_outlives_a_change_of_defaults(tmp_path, monkeypatch):
    before = classifier(n_estimators=2, checkpoint_dir=tmp_path).fit(FRAME, "label").params_
    monkeypatch.setattr(parameters, "FEWEST_CLASSES_TO_SHARE", 1000)
    assert classifier(checkpoint_dir=tmp_path).fit(FRAME, "label").params_ == before


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_format_version_open(version, strategy, tmp_path):
    folder = FORMATS / f"v{version}"
    rows, expected = pd.read_parquet(folder / "rows.parquet"), np.load(folder / f"{strategy}.npy")
    model = load_model(folder / f"{strategy}.ubj")
    np.testing.assert_allclose(model.predict_proba(rows[:20]), expected, atol=1e-6)
    stock = xgboost.Booster(model_file=folder / f"{strategy}.ubj")
    np.testing.assert_allclose(stock.predict(model.to_dmatrix(rows[:20])), expected, atol=1e-6)
    assert model.classes_.tolist() == sorted(set(rows["label"]))
    assert len(model.history_) == 2

    shutil.copy(folder / f"{strategy}-checkpoint.ubj", tmp_path / "checkpoint.ubj")
    seconds = model.history_["seconds"].tolist()
    model.set_params(checkpoint_dir=tmp_path, n_estimators=3).fit(rows, "label")
    assert model.history_["seconds"].tolist()[:2] == seconds
    assert len(model.history_) == 3
    assert model.text_features_ == ([] if version == 1 else ["note"])


@pytest.mark.parametrize("held_rows_out", [True, False])
def test_a_checkpoint_keeps_a_split_that_a_fresh_fit_would_not_make(
    held_rows_out, tmp_path, monkeypatch
):
    y = np.r_[np.zeros(5000, int), 1, 1, 2, 2]
    X, model = y[:, None], classifier(n_estimators=2, checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch:
        if held_rows_out:  # as the writers of version 1 did
            patch.setattr(Holdout, "is_representative", True)
        seconds, _ = model.fit(X, y).history_["seconds"]
    model.set_params(n_estimators=3).fit(X, y)
    assert model.history_["seconds"].tolist()[0] == seconds
    assert model.class_report_["validation_rows"].sum() == 500 * held_rows_out


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_an_older_model_is_saved_in_the_present_format(version, compact, tmp_path):
    folder = FORMATS / f"v{version}"
    load_model(folder / "per_class.ubj").save_model(tmp_path / "m", compact=compact)
    assert b"model format %d " % FORMAT_VERSION in (tmp_path / "m").read_bytes()
    found = load_model(tmp_path / "m").predict_proba(pd.read_parquet(folder / "rows.parquet")[:20])
    np.testing.assert_allclose(found, np.load(folder / "per_class.npy"), atol=1e-6)
