"""Text, vectors and large categories, from a user's side."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from clusters import on
from helpers import (
    FailsAt,
    KeepLast,
    classifier,
    make_arrays,
    make_notes,
    make_shops,
    resumable_sampling,
    write_files,
)
from sklearn.model_selection import GridSearchCV

from sklearn_xgbgpu import load_model, open_source
from sklearn_xgbgpu._data import profile
from sklearn_xgbgpu._fit import linear_start
from sklearn_xgbgpu._kernels import linear as kernels
from sklearn_xgbgpu._linear import start
from sklearn_xgbgpu._planning import buffers
from sklearn_xgbgpu._utils import xgboost_version

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NOTES, NEW = make_notes(), make_notes(300, seed=1)
PAIRS = NOTES[["note"]].assign(label=NOTES["label"] // 2)


def accuracy(model, rows=NEW):
    return model.score(rows, "label")


@pytest.fixture
def sizes(monkeypatch):
    """The rows of each sample that folds are fitted to."""
    found, fit = [], linear_start.fit_folds
    monkeypatch.setattr(
        linear_start, "fit_folds", lambda *given: found.append(len(given[1])) or fit(*given)
    )
    return found


def with_vectors(n_rows, width, seed=0):
    """No one component says much."""
    rng = np.random.default_rng(seed)
    y = rng.integers(12, size=n_rows)
    centres = np.random.default_rng(9).normal(0, 5 / width**0.5, (12, width))
    return np.float32(100 + centres[y] + rng.normal(size=(n_rows, width))), y


@pytest.mark.parametrize("n_classes", [4, 12])
def test_text_and_trees_each_add_their_part(strategy, n_classes, tmp_path):
    rows, new = make_notes(900, n_classes), make_notes(300, n_classes, seed=1)
    model = classifier(strategy=strategy, prior_correction="auto", early_stopping=KeepLast())
    model.set_params(n_estimators=12)
    model.fit(rows, "label", X_val=new)
    assert model.text_features_ == ["note"] and model.feature_importances_.min() > 0.2
    assert accuracy(model, new) == model.history_["accuracy"].iloc[-1] > 0.94

    model.save_model(tmp_path / "model.json")
    stock, expected = xgboost.Booster(model_file=tmp_path / "model.json"), model.predict_proba(new)
    np.testing.assert_allclose(stock.predict(model.to_dmatrix(new)), expected, atol=1e-6)
    for other in (load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict_proba(new), expected)
    alone = [model.predict_proba(new[row : row + 1]) for row in range(20)]
    np.testing.assert_array_equal(np.concatenate(alone), expected[:20])


def test_two_classes_start_from_the_text_too(strategy):
    rows, new = (f.assign(label=f["label"] < 4) for f in (NOTES, NEW))
    model = classifier(strategy=strategy, early_stopping=KeepLast()).fit(rows, "label", X_val=new)
    p = model.predict_proba(new)[np.arange(len(new)), new["label"].astype(int)]
    assert model.history_["log_loss"].iloc[-1] == pytest.approx(-np.log(p).mean(), abs=1e-5)
    assert accuracy(model, new) > 0.94


def test_training_rows_get_margins_from_weights_that_never_saw_them(monkeypatch):
    """The text cannot tell the classes of a pair apart, except by heart."""
    seen, margins = [], start.LinearStart.margins
    monkeypatch.setattr(
        start.LinearStart,
        "margins",
        lambda *given: seen.append(margins(*given)) or seen[-1].copy(),
    )
    model = classifier(n_estimators=1).fit(NOTES[["note", "label"]], "label")
    final = model.to_dmatrix(NOTES).get_base_margin().reshape(-1, 12)
    in_training, later = ((m.argmax(axis=1) == NOTES["label"]).mean() for m in (*seen, final))
    assert 0.44 < in_training < 0.56 and later > 0.7


@pytest.mark.parametrize(
    ("names", "later"),
    [
        (["TESCO STORES {}", "CAFÉ NERO {}"], ["Tesco Stores 99999", "cafe*nero"]),
        (["東京電力{}号", "大阪ガス{}号"], ["東京電力株式会社", "大阪ガス料金"]),
        (["ค่าไฟฟ้า{}", "ค่าน้ำประปา{}"], ["จ่ายไฟฟ้า", "การประปา"]),
        (["amazon{}", "netflix{}"], ["AMAZONPRIME", "netflix.com"]),
    ],
)
def test_a_name_helps_with_its_other_spellings(names, later):
    y = np.arange(80) % 2
    X = pd.DataFrame({"shop": [names[k].format(1000 + 37 * i) for i, k in enumerate(y)]})
    assert classifier().fit(X, y).predict(pd.DataFrame({"shop": later})).tolist() == [0, 1]


def test_an_id_is_left_out_and_alone_leaves_a_plain_booster():
    ids = [str(uuid.UUID(bytes=np.random.default_rng(i).bytes(16))) for i in range(len(NOTES))]
    rows = NOTES.assign(id=ids)
    assert classifier().fit(rows, "label").text_features_ == ["note"]
    plain = classifier().fit(rows.drop(columns="note"), "label")
    assert plain.text_features_ == [] and not plain.to_dmatrix(rows).get_base_margin().size
    assert classifier(text_features=[2]).fit(rows, "label").text_features_ == ["id"]


def test_categories_feed_it_only_if_they_say_much():
    def has_margins(rows, **arguments):
        model = classifier(**arguments).fit(rows, "label")
        return bool(model.to_dmatrix(rows[:5]).get_base_margin().size)

    weak = make_shops(3000)
    strong = weak.assign(label=weak["shop"].astype(int) % 20)
    assert has_margins(strong)
    assert not has_margins(weak) and not has_margins(strong, text_features=[])


def test_endless_texts_are_not_counted_or_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(profile, "MAX_CATEGORIES", 100)
    lake = write_files(pd.concat([NOTES] * 3), tmp_path / "lake")
    model = classifier(n_estimators=24).fit(lake, "label", X_val=NEW)
    assert accuracy(model) > 0.94
    assert NOTES["note"][0].encode() not in pickle.dumps(model)
    with pytest.raises(ValueError, match="'note' has more than 100 distinct.*text_features"):
        classifier(text_features=[]).fit(lake, "label")


def test_odd_cells_neither_crash_nor_change_the_others(tmp_path):
    odd = [b"", None, b"x y " * 250_000, b"\xff\xfe caf\xe9", b"\0", "\ufdfa".encode() * 9000]
    notes = pa.array([*odd, *NOTES["note"][len(odd) :].str.encode("utf-8")]).view(pa.string())
    rows = pa.table(NOTES).set_column(0, "note", notes)
    model = classifier(n_estimators=12, checkpoint_dir=tmp_path).fit(rows, "label")
    assert accuracy(model) > 0.94 and np.isfinite(model.predict_proba(rows)).all()
    empty = [model.predict_proba(NEW[:n].assign(note=cell)) for n in (1, 2) for cell in ("", None)]
    assert len(np.unique([each[0] for each in empty], axis=0)) == 1
    assert model.predict_proba(NEW[:0]).shape == (0, 12)


def test_undecodable_categories_stay_apart():
    y = np.arange(40) % 2
    raw = pa.table({"shop": pa.array([b"caf\xe9", b"caf\xe8"]).take(y).view(pa.string())})
    escaped = pd.DataFrame({"shop": np.array(["caf\udce9", "caf\udce8"], object)[y]}, dtype=object)
    for X in (raw, escaped):
        model = pickle.loads(pickle.dumps(classifier().fit(X, y)))
        assert model.score(X, y) == 1 and model.predict(X[1:2]) == 1


@pytest.mark.parametrize("placeholder", ["", "n/a"])
def test_text_is_found_among_placeholders(placeholder):
    rows = make_notes(2000)
    rows["note"] = rows["note"].where(rows.index % 5 == 0, placeholder)
    assert classifier(n_estimators=1).fit(rows, "label").text_features_ == ["note"]


@pytest.mark.parametrize("heavy", [0, 1e9])
def test_weights_count_and_one_heavy_row_undoes_nothing(heavy):
    wrong = make_notes(2000, seed=2)[["note", "label"]]
    wrong["label"] = (wrong["label"] // 2 + 1) % 6
    weights = np.r_[np.ones(len(PAIRS)), heavy, np.full(len(wrong) - 1, 0.01)]
    model = classifier(n_estimators=1, learning_rate=1e-6, text_features=["note"])
    model.fit(pd.concat([PAIRS, wrong]), "label", weights)
    assert accuracy(model, NEW.assign(label=NEW["label"] // 2)) > 0.94


def test_a_sample_serves_and_does_not_depend_on_files_or_threads(monkeypatch, tmp_path, sizes):
    monkeypatch.setattr(buffers, "linear_budget", lambda _: 30_000)
    lake = write_files(NOTES, tmp_path, row_group_size=70)
    one, two = (
        classifier(n_jobs=n, memory_limit="4GiB").fit(X, "label")
        for n, X in ((1, NOTES), (2, lake))
    )
    assert sizes[0] == sizes[1] < len(NOTES) / 2 and accuracy(one) > 0.9
    np.testing.assert_allclose(one.predict_proba(NEW), two.predict_proba(NEW), atol=1e-5)


def test_threads_that_share_a_step_give_the_same_weights(monkeypatch):
    monkeypatch.setattr(kernels, "_FEWEST_CELLS_A_THREAD", 1)
    rows = make_notes(200, 40)
    one, *others = (
        classifier(n_estimators=1, n_jobs=n).fit(rows, "label")._model.linear for n in (1, 3, 9)
    )
    assert len(one.weights.values) > 1000
    for other in others:
        assert other.json == one.json


def test_going_on_equals_an_unbroken_fit(strategy, tmp_path):
    arguments = {"strategy": strategy, **resumable_sampling()}
    expected = classifier(**arguments).fit(NOTES, "label").predict_proba(NEW)
    warm = classifier(**arguments, n_estimators=2, warm_start=True).fit(NOTES, "label")
    warm = pickle.loads(pickle.dumps(warm)).set_params(n_estimators=6).fit(NOTES, "label")
    resumed = classifier(**arguments, checkpoint_dir=tmp_path, early_stopping=FailsAt(3))
    with pytest.raises(OSError, match="power"):
        resumed.fit(NOTES, "label")
    resumed.set_params(early_stopping=False).fit(NOTES, "label")
    for model in (warm, resumed):
        np.testing.assert_allclose(model.predict_proba(NEW), expected, atol=1e-5)
    with pytest.raises(ValueError, match="different: text_features"):
        resumed.set_params(text_features=["note"]).fit(NOTES, "label")


def test_a_sweep_fits_it_once_a_fold(tmp_path, sizes):
    search = GridSearchCV(classifier(n_estimators=12), {"max_bin": [16, 16, 32]}, cv=2, refit=False)
    search.fit(*open_source(write_files(NOTES, tmp_path)).split_label("label"))
    scores = search.cv_results_["mean_test_score"]
    assert len(sizes) == 2 and scores[0] == scores[1] > 0.9


@on("dask")
def test_workers_with_sorted_files_give_the_linear_model_of_one(cluster, tmp_path):
    lake = write_files(NOTES.sort_values("label"), tmp_path)
    one = classifier(backend="local").fit(lake, "label")
    two = classifier(n_estimators=12, backend=cluster.backend(), n_workers=2).fit(lake, "label")
    np.testing.assert_array_equal(*(m.to_dmatrix(NEW).get_base_margin() for m in (one, two)))
    assert accuracy(two) > 0.94


@pytest.mark.skipif(xgboost_version.VERSION < (3, 4), reason="3.2 has no SHAP for vector leaves")
def test_explanations_give_the_text_its_share(strategy, tmp_path):
    model = classifier(strategy=strategy, prior_correction=1).fit(NOTES, "label")
    X, _ = open_source(write_files(NEW, tmp_path)).split_label("label")
    order = [7, 250, 3]
    found = model.predict_contributions(X[order], labels=[0, 5])
    margins = model.get_booster().predict(model.to_dmatrix(NEW.iloc[order]), output_margin=True)
    np.testing.assert_allclose(found.sum(axis=1), margins[:, [0, 5]].ravel(), atol=1e-4)
    assert found["(intercept)"].groupby(level="class").std().max() < 1e-4 < found["note"].std()

    weights = model.get_token_weights(4)
    words = weights[weights["token"].str.fullmatch(r" \w+ ")]["token"].str.strip()
    assert set(words[:3]) == set(NOTES[NOTES["label"] == 4]["note"].str[:6])
    with pytest.raises(ValueError, match="label has 99, which is not in classes_"):
        model.get_token_weights(99)


def test_vectors_give_one_model_from_every_kind_of_table(tmp_path):
    (X, y), (new, new_y) = with_vectors(600, 200), with_vectors(200, 200, seed=1)
    X[:, 0] = 1e-30 * np.arange(len(X))
    fixed = pa.table({"v": pa.FixedSizeListArray.from_arrays(X.ravel(), 200)})
    pq.write_table(fixed, tmp_path / "v.parquet", row_group_size=250)
    tensor = pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)})
    frames = pd.DataFrame({"v": list(X)}), pd.DataFrame({"v": X.tolist()}), pl.DataFrame({"v": X})
    later = pd.DataFrame({"v": list(new)})
    first, *others = (
        classifier(n_estimators=2).fit(table, y).predict_proba(later)
        for table in (fixed, tensor, tmp_path / "v.parquet", *frames)
    )
    assert (first.argmax(axis=1) == new_y).mean() > 0.9
    np.testing.assert_array_equal(others, [first] * len(others))


def test_vectors_of_two_precisions_pass_and_printed_ones_or_labels_do_not():
    X, y = with_vectors(200, 5)
    mixed = pd.DataFrame({"v": [np.float64(X[0]), *X[1:]]})
    assert classifier().fit(mixed, y).score(mixed, y) > 0.8
    with pytest.warns(UserWarning, match="'v' holds vectors that were turned into text"):
        classifier().fit(mixed.astype(str).assign(x=y), y)
    with pytest.raises(TypeError, match="label column 'v' holds lists"):
        classifier().fit(mixed.assign(x=y), "v")


def test_the_trees_get_the_numbers_of_a_short_vector():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 2))
    rows = pd.DataFrame({"place": list(X), "label": np.hypot(*X.T) < 0.7})
    model = classifier(n_estimators=20).fit(rows[:900], "label")
    assert accuracy(model, rows[900:]) > 0.93
    assert model.predict(rows[1000:1001]) == model.predict(rows[1000:])[0]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (np.ones(7), "'v' in X has a vector of 7 numbers, where others have 150"),
        (np.r_[np.inf, np.ones(149)], "'v' in X contains infinity"),
        (None, None),
        ([], None),
        (np.r_[np.nan, np.ones(149)], None),
    ],
)
def test_bad_vectors_are_named_and_missing_ones_pass(cell, message):
    X, y = with_vectors(200, 150)
    good, odd = (pd.DataFrame({"v": [*np.float64(X[:-1]), last]}) for last in (np.ones(150), cell))
    model = classifier(n_estimators=1).fit(good, y)
    for call in (lambda: model.predict_proba(odd), lambda: model.predict_proba(odd[-1:])):
        for each in (call, lambda: classifier(n_estimators=1).fit(odd, y).predict_proba(odd)):
            if message is None:
                assert np.isfinite(each()).all()
            else:
                with pytest.raises(ValueError, match=message):
                    each()


@pytest.mark.parametrize(
    ("arguments", "later", "message"),
    [
        (
            {"text_features": ["amount"]},
            NEW,
            "`text_features` has column 'amount', which is a number",
        ),
        ({"text_features": ["notes"]}, NEW, "'notes'.*'note'"),
        ({"text_features": "note"}, NEW, "`text_features` must be 'auto' or a list"),
        ({}, NEW.assign(note=3), "'note' was text in training but is a number in X"),
        ({}, NEW[:1].assign(note=3), "'note' was text in training but is a number in X"),
    ],
)
def test_wrong_columns_are_named(arguments, later, message):
    with pytest.raises(ValueError, match=message):
        classifier(**arguments).fit(NOTES, "label").predict(later)


def test_a_fit_no_better_than_guessing_says_why():
    guessing = "no better than always guessing.*"
    with pytest.warns(UserWarning, match=guessing + "'note' looks like text.*text_features"):
        classifier(text_features=[]).fit(PAIRS, "label")
    with pytest.warns(UserWarning, match=guessing + "'id' seldom repeat"):
        classifier().fit(NOTES["note"].str[-6:].to_frame("id"), NOTES["label"])
    X, y = make_arrays(3000)
    with pytest.warns(UserWarning, match=guessing + "not in the order of the rows"):
        classifier(early_stopping=True).fit(X, np.sort(y))


def test_a_copy_of_a_text_changes_nothing():
    rows = make_notes()
    doubled = rows.assign(again=rows["note"])
    plain, padded = (classifier().fit(each, "label") for each in (rows, doubled))
    np.testing.assert_allclose(padded.predict_proba(doubled), plain.predict_proba(rows), atol=1e-6)
