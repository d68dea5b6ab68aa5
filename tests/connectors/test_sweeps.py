"""scikit-learn's searches over lazy views, beside the same ones in pandas."""

import pickle
import runpy
from pathlib import Path

import dask.dataframe
import numpy as np
import pytest
from helpers import classifier, make_frame, write_files
from hypothesis import given
from hypothesis import strategies as st
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    RandomizedSearchCV,
    ShuffleSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.preprocessing import StandardScaler

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu._fit.table import Table
from sklearn_xgbgpu_connectors.views import cache

pytestmark = pytest.mark.filterwarnings("ignore:.*(least populated|Recall is ill-defined)")
FRAME = make_frame(900).assign(number=np.arange(900))
FEATURES, LABELS = FRAME.drop(columns="label"), FRAME["label"]
GRID = {"max_depth": [2, 4]}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return write_files(FRAME, tmp_path_factory.mktemp("lake"), (0.5, 0, 0.1, 0.4), 70)


@pytest.fixture(params=["path", "dask"])
def split(request, lake):
    data = lake if request.param == "path" else dask.dataframe.from_pandas(FRAME, npartitions=3)
    return open_source(data).split_label("label")


def numbers(view):
    batches = [batch for part in view.partitions for batch in part.batches(["number"])]
    return view.in_given_order(np.concatenate([[], *(batch["number"] for batch in batches)]))


@pytest.fixture(scope="module")
def rows(lake):
    return open_source(lake).split_label("label")[0]


@pytest.mark.parametrize("most_gathered", [0, 10_000])
@given(st.lists(st.integers(-900, 899), max_size=30), st.data())
def test_any_indices_give_the_right_rows_in_the_right_order(rows, most_gathered, first, data):
    second = data.draw(st.lists(st.sampled_from(range(len(first))))) if first else []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sklearn_xgbgpu_connectors.views.view.PARTITION_ROWS", most_gathered)
        view = rows[first][second]
    assert view.shape == (len(second), 8)
    np.testing.assert_array_equal(numbers(view), np.arange(900)[first][second])


def test_masks_slices_and_mistakes(split):
    X, y = split
    assert (X.shape, len(X), y.tolist()) == (FEATURES.shape, 900, LABELS.tolist())
    np.testing.assert_array_equal(numbers(X[y == y[0]]), np.flatnonzero(y == y[0]))
    np.testing.assert_array_equal(numbers(pickle.loads(pickle.dumps(X[::-7]))), range(900)[::-7])
    for key, error in [([900], IndexError), ([True], IndexError), ("amount", TypeError)]:
        with pytest.raises(error):
            X[key]
    with pytest.raises(TypeError, match="is lazy"):
        StandardScaler().fit(X)
    with pytest.raises(ValueError, match="'b' has .* missing"):
        open_source(FRAME).split_label("b")


def test_a_large_shuffled_view_lines_up_with_labels_weights_and_predictions(lake, monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu_connectors.views.view.PARTITION_ROWS", 0)
    X, y = open_source(lake).split_label("label")
    rows = np.random.default_rng(0).integers(900, size=700)
    weights, frame = 1.0 + rows % 3, FEATURES.iloc[rows]
    plain = {"max_depth": 3, "text_features": []}  # a linear start depends on the rows' order
    lazy, eager = (classifier(**plain).fit(f, y[rows], weights) for f in (X[rows], frame))
    np.testing.assert_allclose(lazy.predict_proba(X[rows]), eager.predict_proba(frame), atol=1e-5)
    assert lazy.score(X[rows], y[rows]) == eager.score(frame, y[rows])
    assert (lazy.to_dmatrix(X[rows]).get_data() != lazy.to_dmatrix(frame).get_data()).nnz == 0


SEARCHES = {
    "grid": lambda model: GridSearchCV(model, GRID, cv=2, scoring="recall_macro"),
    "randomized": lambda model: RandomizedSearchCV(
        model, GRID, n_iter=2, cv=ShuffleSplit(1, random_state=0), random_state=0
    ),
    "halving": lambda model: HalvingGridSearchCV(
        model, GRID, cv=2, min_resources=300, factor=2, random_state=0
    ),
}


@pytest.mark.parametrize(
    ("split", "name"),
    [("path", "grid"), ("dask", "randomized"), ("path", "halving")],
    indirect=["split"],
)
def test_searches_give_the_scores_of_pandas(split, name):
    model, search = classifier(n_estimators=3, early_stopping=True), SEARCHES[name]
    lazy, eager = search(model).fit(*split), search(model).fit(FEATURES, LABELS)
    assert (
        lazy.cv_results_["mean_test_score"].tolist()
        == eager.cv_results_["mean_test_score"].tolist()
    )
    assert lazy.best_score_ > 0.3
    np.testing.assert_array_equal(lazy.predict(split[0]), eager.predict(FEATURES))


def test_cross_validation_gives_the_results_of_pandas(split):
    model, folds = classifier(n_estimators=3), KFold(2, shuffle=True, random_state=0)
    lazy, eager = (
        (
            cross_val_predict(model, *data, cv=folds, method="predict_proba"),
            cross_validate(model, *data, cv=folds)["test_score"],
        )
        for data in (split, (FEATURES, LABELS))
    )
    for found, expected in zip(lazy, eager, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_candidates_share_a_folds_prepared_table(lake, strategy, monkeypatch):
    reads, read = [], Table.read
    monkeypatch.setattr(Table, "read", lambda *given: reads.append(1) or read(*given))
    grid = {"colsample_bytree": [None, 0.5], "max_bin": [8, 64]}
    model = classifier(n_estimators=3, strategy=strategy, text_features=[])
    search = GridSearchCV(model, grid, cv=2, refit=False)
    shared = search.fit(*open_source(lake).split_label("label")).cv_results_["mean_test_score"]
    assert len(reads) == 2
    monkeypatch.setattr(cache, "MOST_BYTES", 0)
    apart = search.fit(*open_source(lake).split_label("label")).cv_results_["mean_test_score"]
    assert len(reads) == 10
    assert shared.tolist() == apart.tolist()


@pytest.mark.parametrize(
    "change",
    [
        {"class_weight": "balanced"},
        {"random_state": 1},
        {"validation_fraction": 0.3},
        {"categorical_features": ["number"]},
        {"strategy": "per_class"},
        {"early_stopping": False},
        {"y": LABELS[::-1].to_numpy()},
    ],
    ids=lambda change: next(iter(change)),
)
def test_nothing_stale_is_reused(lake, change):
    (X, y), change = open_source(lake).split_label("label"), dict(change)
    model = classifier(n_estimators=2, early_stopping=True, max_bin=16).fit(X, y)
    y = change.pop("y", y)
    again = model.set_params(**change).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(again, model.fit(FEATURES, y).predict_proba(FEATURES))


@pytest.mark.parametrize("name", ["lake_sweep", "pipeline_sweep"])
def test_the_examples(name, lake, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, lake])
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    assert example["search"].best_score_ > 0.6
