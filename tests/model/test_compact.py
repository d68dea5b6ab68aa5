"""Compact model files, and what a loaded model keeps in memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import classifier, make_frame, make_notes
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import load_model
from sklearn_xgbgpu._model import compact, storage
from sklearn_xgbgpu._model.model import Model
from sklearn_xgbgpu._trees import document
from sklearn_xgbgpu._trees.tree import Tree

FRAME = make_frame()
FORMATS = Path(__file__).parents[1] / "formats"


def forest_of(leaves):
    """A stock model, from trees x leaves x classes."""
    ones = np.ones(leaves.shape[1])
    tree = Tree.of_intervals(0, np.arange(len(ones) + 1), ones, ones, 1)
    trees = [tree.to_document(each) for each in np.float32(leaves)]
    return document.assemble(trees, np.zeros(leaves.shape[2], np.float32), 1)


def leaves_of(model):
    return np.array([tree["leaf_weights"] for tree in document.tree_documents(model)], float)


def compacted(model, path):
    model.save_model(path, compact=True)
    return load_model(path)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from([1, 2, 256, 257, 600]),
    st.integers(1, 5),
    st.integers(2, 9),
    st.sampled_from([0, 1e-40, 1e-3, 0.1, 1, 300, 1e6, 1e16, 1e37]),
    st.integers(0, 99),
)
def test_rounding_keeps_its_bounds_and_happens_once(n_trees, n_leaves, n_classes, scale, seed):
    model = forest_of(np.random.default_rng(seed).normal(0, scale, (n_trees, n_leaves, n_classes)))
    body = compact.packed(model)
    errors = np.abs(leaves_of(compact.unpacked(body)) - leaves_of(model))
    assert errors.max() <= 1 / 512
    assert errors.max(axis=1).sum() <= 1 / 2
    assert compact.packed(compact.unpacked(body)) == body


def test_more_trees_leave_the_rounded_ones_as_they_are():
    leaves = np.random.default_rng(0).normal(size=(300, 2, 3))
    first = leaves_of(compact.unpacked(compact.packed(forest_of(leaves[:9]))))
    leaves[:9] = first.reshape(9, 2, 3)
    again = leaves_of(compact.unpacked(compact.packed(forest_of(leaves))))
    np.testing.assert_array_equal(again[:9], first)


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
    assert (files["stock.ubj"] == files["before.ubj"]) == (strategy == "per_class")

    assert loaded.get_params() == model.get_params()
    assert loaded.get_booster().attributes() == model.get_booster().attributes()
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    found = loaded.predict_proba(rows)
    np.testing.assert_allclose(found, model.predict_proba(rows), atol=6 / 512)
    for booster in (loaded.get_booster(), xgboost.Booster(model_file=tmp_path / "stock.ubj")):
        np.testing.assert_allclose(booster.predict(loaded.to_dmatrix(rows)), found, atol=1e-6)


def test_a_warm_start_goes_on_from_the_rounded_trees(tmp_path):
    model = compacted(classifier(n_estimators=3).fit(FRAME, "label"), tmp_path / "m")
    rounded = document.tree_documents(model.get_booster().save_raw())
    model.set_params(warm_start=True, n_estimators=5).fit(FRAME, "label")
    trees = document.tree_documents(compacted(model, tmp_path / "m").get_booster().save_raw())
    assert len(trees) == 5
    for before, after in zip(rounded, trees[:3], strict=True):
        np.testing.assert_array_equal(after["leaf_weights"], before["leaf_weights"])


@pytest.fixture(scope="module")
def model():
    return classifier(n_estimators=2, max_depth=2).fit(FRAME[["amount", "label"]], "label")


def test_a_compact_file_cannot_be_json(model, tmp_path):
    with pytest.raises(ValueError, match="not JSON.*m.json"):
        model.save_model(tmp_path / "m.json", compact=True)
    assert not list(tmp_path.iterdir())


def test_damage_at_any_byte_is_refused(model):
    saved = bytes(storage.sealed_compact(model.get_booster()))
    line, _, body = saved.partition(b"\n")
    copies = [line[:-8] + b"--------\n" + body, saved + b"\n"]
    for at, change in enumerate(np.random.default_rng(0).integers(1, 256, len(saved))):
        copies += [saved[:at], saved[:at] + bytes([saved[at] ^ change]) + saved[at + 1 :]]
    for copy in copies:
        with pytest.raises(ValueError, match="'m' (is damaged|has format version)"):
            Model.from_bytes(bytearray(copy), "'m'")


@pytest.mark.parametrize("version", range(2, storage.FORMAT_VERSION + 1))
def test_compact_files_of_every_format_version_open(version):
    folder = FORMATS / f"v{version}"
    rows = pd.read_parquet(folder / "rows.parquet")[:20]
    found = load_model(folder / "shared.compact").predict_proba(rows)
    np.testing.assert_allclose(found, np.load(folder / "compact.npy"), atol=1e-6)


@pytest.mark.parametrize("is_compact", [False, True])
def test_a_loaded_model_predicts_without_another_copy(model, is_compact, tmp_path, monkeypatch):
    model.save_model(tmp_path / "m", compact=is_compact)
    monkeypatch.delattr(xgboost.Booster, "save_raw")
    assert len(load_model(tmp_path / "m").predict(FRAME[["amount"]])) == len(FRAME)


def test_the_leaves_are_copied_once_on_their_way_to_a_forest():
    model = forest_of(np.ones((10, 50, 1000)))
    tracemalloc.start()
    try:
        document.read_forest(model)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * len(model)
