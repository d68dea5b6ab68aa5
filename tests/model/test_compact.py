"""Compact model files, and what a loaded model keeps in memory."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import classifier, make_frame, make_notes
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import load_model
from sklearn_xgbgpu._model.file_format import FORMAT_VERSION
from sklearn_xgbgpu._model.model import Model
from sklearn_xgbgpu._trees import ubjson
from sklearn_xgbgpu._trees.leaves import Leaves
from sklearn_xgbgpu._trees.tree import leaf_values

FRAME = make_frame()
FORMATS = Path(__file__).parents[1] / "formats"


SCALES = st.sampled_from([0, 1e-40, 1e-3, 0.1, 1, 300, 1e6, 1e16, 1e36])


def compacted(model, path):
    model.save_model(path, compact=True)
    return load_model(path)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SCALES, st.floats(1 / 8, 8), st.integers(0, 999))
def test_rounded_values_are_close_exact_as_floats_and_found_again(scale, factor, seed):
    values = np.float32(np.random.default_rng(seed).normal(0, scale, (5, 7)))
    rounded = Leaves.rounded(values)
    assert np.abs(rounded.values - values).max() <= np.abs(values).max() / 253 + 1e-30
    np.testing.assert_allclose(rounded.scaled(factor).values, rounded.values * factor, rtol=1e-5)
    for leaves in (rounded, rounded.scaled(factor)):
        np.testing.assert_array_equal(leaves.values, leaves.codes * np.float64(leaves.step))
        again = Leaves.exact(leaves.values)
        assert again.codes.dtype == np.int8
        np.testing.assert_array_equal(again.values, leaves.values)
    np.testing.assert_array_equal(Leaves.exact(values).values, values)


def test_ubjson_takes_no_number_for_a_marker():
    numbers = [*range(-200, 200), 0x2300, 0x7D7D, 40_000]
    document = {"numbers": numbers, "named": {str(number): number for number in numbers}}
    assert ubjson.loads(ubjson.dumps(document)) == document


@pytest.mark.parametrize("name", ["v1/shared.ubj", "v2/shared.ubj", "v2/shared.compact"])
def test_a_compact_file_rounds_older_trees_to_bytes(name, tmp_path):
    model = load_model(FORMATS / name)
    trees = (each._model.trees.trees for each in (model, compacted(model, tmp_path / "m")))
    for before, after in zip(*trees, strict=True):
        assert after.leaves.codes.dtype == np.int8
        bound = np.abs(before.leaves.values).max() / 253
        np.testing.assert_allclose(after.leaves.values, before.leaves.values, rtol=0, atol=bound)


@pytest.mark.parametrize("rows", [FRAME, make_notes()], ids=["plain", "linear start"])
def test_a_compact_model_is_whole_and_its_booster_is_stock(strategy, rows, tmp_path):
    model = classifier(strategy=strategy, prior_correction=0.5).fit(rows, "label")
    model.save_model(tmp_path / "before.ubj")
    loaded = compacted(model, tmp_path / "small")
    model.save_model(tmp_path / "after.ubj")
    loaded.save_model(tmp_path / "again", compact=True)
    loaded.save_model(tmp_path / "stock.ubj")
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files["before.ubj"] == files["after.ubj"]
    assert files["small"] == files["again"]
    assert len(files["small"]) < len(files["before.ubj"]) * 0.7
    assert files["stock.ubj"] == files["before.ubj"]

    assert loaded.get_params() == model.get_params()
    assert loaded.get_booster().attributes() == model.get_booster().attributes()
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    found = loaded.predict_proba(rows)
    np.testing.assert_array_equal(found, model.predict_proba(rows))
    for booster in (loaded.get_booster(), xgboost.Booster(model_file=tmp_path / "stock.ubj")):
        np.testing.assert_allclose(booster.predict(loaded.to_dmatrix(rows)), found, atol=1e-6)


def test_a_warm_start_adds_to_float_trees_and_leaves_them_exact(tmp_path):
    rows = pd.read_parquet(FORMATS / "v1" / "rows.parquet")
    model = load_model(FORMATS / "v1" / "shared.ubj")
    before = leaf_values(model._model.trees.trees)
    model.set_params(warm_start=True, n_estimators=4, early_stopping=False)
    with warnings.catch_warnings(action="ignore"):  # of going on with few rows
        model.fit(rows[:100], "label")
    trees = pickle.loads(pickle.dumps(model))._model.trees.trees
    assert len(trees) == 4
    np.testing.assert_array_equal(leaf_values(trees[:2]), before)
    expected = model.get_booster().predict(model.to_dmatrix(rows))
    np.testing.assert_array_equal(model.predict_proba(rows), expected)


@pytest.fixture(scope="module")
def model():
    return classifier(n_estimators=2, max_depth=2).fit(FRAME[["amount", "label"]], "label")


def test_a_compact_file_cannot_be_json(model, tmp_path):
    with pytest.raises(ValueError, match="not JSON.*m.json"):
        model.save_model(tmp_path / "m.json", compact=True)
    assert not list(tmp_path.iterdir())


def test_damage_at_any_byte_is_refused(model):
    saved = bytes(model._model.to_bytes("compact"))
    line, _, body = saved.partition(b"\n")
    copies = [line[:-8] + b"--------\n" + body, saved + b"\n"]
    for at, change in enumerate(np.random.default_rng(0).integers(1, 256, len(saved))):
        copies += [saved[:at], saved[:at] + bytes([saved[at] ^ change]) + saved[at + 1 :]]
    for copy in copies:
        with pytest.raises(ValueError, match="'m' (is damaged|has format version)"):
            Model.from_bytes(bytearray(copy), "'m'")


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_compact_files_of_every_format_version_open(version):
    folder = FORMATS / f"v{version}"
    rows = pd.read_parquet(folder / "rows.parquet")[:20]
    found = load_model(folder / "shared.compact").predict_proba(rows)
    np.testing.assert_allclose(found, np.load(folder / "compact.npy"), atol=1e-6)


@pytest.mark.parametrize("is_compact", [False, True])
def test_a_loaded_model_holds_its_leaves_once(model, is_compact, tmp_path, monkeypatch):
    monkeypatch.delattr(xgboost.Booster, "__init__")
    model.save_model(tmp_path / "m", compact=is_compact)
    loaded = load_model(tmp_path / "m")
    assert len(loaded.predict(FRAME[["amount"]])) == len(FRAME)
    codes = loaded._model._forest._trees.codes
    assert all(tree.leaves.codes.base is codes for tree in loaded._model.trees.trees)
