from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_arrays, make_frame
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sklearn_xgbgpu import load_model
from sklearn_xgbgpu._kernels.shapley import shapley_values
from sklearn_xgbgpu._trees.document import Header
from sklearn_xgbgpu._trees.ensembles import SharedTrees
from sklearn_xgbgpu._trees.leaves import Leaves
from sklearn_xgbgpu._trees.nodes import read_nodes
from sklearn_xgbgpu._trees.tree import Tree
from sklearn_xgbgpu._utils import xgboost_version

FORMATS = Path(__file__).parents[1] / "formats"


def check_against_xgboost(model, rows):
    booster, matrix, inner = model.get_booster(), model.to_dmatrix(rows), model._model
    found = model.predict_contributions(rows, model.classes_).to_numpy()
    found = found.reshape(matrix.num_row(), len(model.classes_), -1)
    margins = booster.predict(matrix, output_margin=True)
    np.testing.assert_allclose(found.sum(axis=2), margins, atol=2e-5)
    own = model.predict_contributions(rows).to_numpy()
    np.testing.assert_allclose(own, found[np.arange(len(own)), margins.argmax(axis=1)], atol=1e-6)
    if model.strategy_ == "shared" and xgboost_version.VERSION < (3, 4):
        return  # it has no SHAP for vector leaves
    to_columns = np.eye(found.shape[2])[[*inner.schema.column_of_feature, -1]]
    expected = booster.predict(matrix, pred_contribs=True) @ to_columns
    if inner.linear:  # XGBoost counts its margins as part of the intercept
        columns = np.setdiff1d(np.arange(found.shape[2] - 1), inner.linear.positions)
        found, expected = found[..., columns], expected[..., columns]
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_they_are_xgboosts_values(strategy, n_classes):
    model = classifier(strategy=strategy, prior_correction=0.5, text_features=[], n_estimators=3)
    model.fit(make_frame(1500, n_classes), "label")
    rows = make_frame(70, n_classes, seed=1)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.15)
    check_against_xgboost(model, rows.replace({"shop": {"shop 1": "never seen"}}))


def test_sparse_rows(strategy):
    X, y = make_arrays(400, 3)
    X = sparse.csr_matrix(X * (X > 0))
    check_against_xgboost(classifier(strategy=strategy, n_estimators=2).fit(X, y), X[:30])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_saved_models(version, strategy):
    rows = pd.read_parquet(FORMATS / version / "rows.parquet")[:30]
    check_against_xgboost(load_model(FORMATS / version / f"{strategy}.ubj"), rows)


def test_a_row_is_explained_alike_in_any_table():
    model = load_model(FORMATS / "v2" / "shared.ubj").set_params(n_jobs=2)
    rows = pd.read_parquet(FORMATS / "v2" / "rows.parquet")
    whole = model.predict_contributions(rows)
    assert whole["note"].abs().max() > 0.1  # which only the linear start reads
    for part in (slice(0, 1), slice(500, 700), slice(0, 0)):
        np.testing.assert_allclose(model.predict_contributions(rows[part]), whole[part], atol=1e-6)


@given(st.lists(st.sampled_from([0, 1e-9, 1, 1e9]), min_size=2, max_size=40), st.data())
def test_a_lone_feature_gets_all_that_the_mean_leaves_whatever_the_covers(covers, data):
    covers, n_leaves = np.array(covers), len(covers)
    tree = Tree.of_intervals(1, np.arange(n_leaves + 1.0), 0 * covers, covers, n_features=2)
    tree.nodes["sum_hessian"][tree.nodes["sum_hessian"] < 0.01] = 0
    values = np.random.default_rng(n_leaves).normal(size=(n_leaves, 2)).astype(np.float32)
    trees = SharedTrees([replace(tree, leaves=Leaves(values))], np.zeros(2))
    nodes = read_nodes(trees.to_bytes(Header(None, ["q", "q"])))
    cell, node = data.draw(st.integers(0, n_leaves - 1)), 0
    while nodes.children[node, 0] >= 0:
        node = nodes.children[node, int(cell >= nodes.threshold[node])]
    [found] = shapley_values(np.array([[0, cell]], np.float32), np.array([1]), nodes)
    assert found[0] == 0
    assert found.sum() == pytest.approx(values[nodes.leaf[node], 1])


def test_reasons_add_up_by_column_and_are_cut_from_the_largest():
    model = load_model(FORMATS / "v2" / "shared.ubj")
    rows = pd.read_parquet(FORMATS / "v2" / "rows.parquet")[:600].rename("row {}".format)
    rows.loc[["row 1", "row 2", "row 3"], "note"] = [None, "$ ^ 5$ $", "-"]
    reasons, expected = model.explain(rows, k=None), model.predict_contributions(rows)
    sums = reasons.pivot_table("contribution", "row", "column", "sum")
    sums = sums.reindex(index=rows.index, columns=expected.columns[:-1]).fillna(0)
    np.testing.assert_allclose(sums, expected.iloc[:, :-1], atol=1e-5)
    assert reasons["row"].unique().tolist() == rows.index.tolist()
    assert reasons.groupby("row")["contribution"].is_monotonic_decreasing.all()
    first_two = reasons.groupby("row").head(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(model.explain(rows, k=2), first_two)
    assert model.explain(rows[:0]).columns.tolist() == ["row", "column", "value", "contribution"]


def test_a_texts_reasons_are_its_whole_words():
    rng, words = np.random.default_rng(0), ["Café", "diesel", "hotel"]
    y = rng.integers(3, size=300)
    notes = [f"{rng.choice(['the', 'our'])} {words[k]}, {rng.choice(['ltd', '5$'])}" for k in y]
    model = classifier(text_features=["note"]).fit(pd.DataFrame({"note": notes}), y)
    rows = pd.DataFrame({"note": ["the CAFÉ ltd", "our dieselworks 5$", "hotel"]})
    reasons = model.explain(rows).groupby("row")["value"]
    assert reasons.first().tolist() == ["cafe", "dieselworks", "hotel"]
    assert reasons.agg(set).tolist()[1:] == [{"our", "dieselworks", "5$"}, {"hotel"}]
