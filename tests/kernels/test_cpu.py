"""The host's kernels against plain NumPy. test_cuda.py holds the GPU's against these."""

import numpy as np
import pytest
import xgboost
from helpers import classifier, make_frame
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from sklearn_xgbgpu._boosting.device import Device
from sklearn_xgbgpu._boosting.rows_by_class import RowsByClass, leaf_finder
from sklearn_xgbgpu._boosting.shared import lookups
from sklearn_xgbgpu._data.rows import Rows
from sklearn_xgbgpu._kernels import cpu, forest
from sklearn_xgbgpu._trees import document, ubjson
from sklearn_xgbgpu._trees.tree import Tree

HOST = Device(np, cpu, 1)
shapes = given(st.integers(0, 2**32), st.integers(1, 200), st.integers(2, 70), st.integers(1, 9))


def unpacked(bits):
    return np.ldexp(1 + bits % 512 / 512, bits.astype(int) // 512 - 95)


def draw(seed, n_rows, n_classes, n_leaves):
    rng = np.random.default_rng(seed)
    exp_margins = np.exp(rng.normal(0, 4, (n_rows, n_classes)).clip(-20, 20)).astype(np.float32)
    leaves = rng.integers(n_leaves, size=n_rows, dtype=np.int32)
    labels = rng.integers(n_classes, size=n_rows, dtype=np.int32)
    weights = rng.random(n_rows, np.float32)
    return rng, cpu.packed(exp_margins.copy()), 1 / exp_margins.sum(axis=1), leaves, labels, weights


@shapes
def test_update_and_sum(seed, n_rows, n_classes, n_leaves):
    rng, exp_margins, normalisers, leaves, labels, weights = draw(seed, n_rows, n_classes, n_leaves)
    last = rng.permutation(leaves)
    values = rng.normal(0, 2, (n_leaves, n_classes)).astype(np.float32)
    projection = rng.normal(size=n_classes).astype(np.float32)
    exact = np.exp(log_softmax(np.log(unpacked(exp_margins)) + values[last], axis=1))
    (residuals, sketch), sums = (
        np.empty((2, n_rows), np.float32),
        np.zeros((2, n_leaves, n_classes)),
    )
    per_row = last, leaves, labels, weights, normalisers, residuals, sketch
    cpu.update_and_sum(exp_margins, *per_row, np.exp(values), projection, sums)

    onehot, weight_by_leaf = np.eye(n_classes)[labels], np.eye(n_leaves)[leaves].T * weights
    p = unpacked(exp_margins) * normalisers[:, None]
    np.testing.assert_allclose(p, exact, rtol=2**-9, atol=1e-12)
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(residuals, (p * (1 - onehot)).sum(axis=1), rtol=1e-4, atol=1e-12)
    np.testing.assert_allclose(sketch, (p - onehot) @ projection, atol=1e-5)
    np.testing.assert_allclose(sums[0], weight_by_leaf @ (onehot * (1 - p)), atol=1e-4)
    np.testing.assert_allclose(sums[1], weight_by_leaf @ ((1 - onehot) * p), atol=1e-4)


def test_odds_stay_normal_floats_under_extreme_leaves():
    _, exp_margins, normalisers, leaves, labels, weights = draw(0, 50, 9, 1)
    per_row = leaves, leaves, labels, weights, normalisers, weights.copy(), weights.copy()
    for sign in [1] * 20 + [-1] * 20:
        factors = np.exp(sign * np.linspace(-15, 15, 9, dtype=np.float32))[None]
        cpu.update_and_sum(exp_margins, *per_row, factors, factors[0] * 0, np.zeros((2, 1, 9)))
        assert 1e-19 < unpacked(exp_margins).min() <= unpacked(exp_margins).max() < 1.01 * np.e**15


def test_rounding_does_not_add_up_over_many_rounds():
    rng, exp_margins, normalisers, leaves, labels, weights = draw(0, 50, 40, 9)
    margins = np.log(unpacked(exp_margins))
    for _ in range(500):
        values, leaves = rng.normal(0, 0.03, (9, 40)).astype(np.float32), rng.permutation(leaves)
        per_row = leaves, leaves, labels, weights, normalisers, weights.copy(), weights.copy()
        cpu.update_and_sum(exp_margins, *per_row, np.exp(values), values[0], np.zeros((2, 9, 40)))
        margins += values[leaves]
    errors = np.log(unpacked(exp_margins) * normalisers[:, None]) - log_softmax(margins, axis=1)
    assert errors.std() < 0.02 and abs(errors).max() < 0.08


@given(st.integers(0, 2**32), st.integers(1, 700), st.sampled_from([0, float("inf")]))
def test_kept_rows_move_up_with_their_values(seed, n_rows, budget):
    numbers = np.arange(n_rows, dtype=np.float32)[:, None]
    rows = Rows(block_rows=300)
    rows.append(numbers, np.zeros(n_rows, np.int32), numbers[:, 0])
    rows.finish()
    placed = RowsByClass(rows, HOST, lambda features, _: features, 1, np.float32, budget)
    kept = np.unique(np.random.default_rng(seed).integers(n_rows, size=n_rows))
    placed.keep(kept, rows.take(kept, rows.weights[kept]))
    for store in (placed.values, placed.features):
        np.testing.assert_array_equal(np.concatenate(list(store))[: len(kept), 0], kept)


@shapes
def test_counts(seed, n_rows, n_classes, n_leaves):
    rng, exp_margins, _, leaves, labels, weights = draw(seed, n_rows, n_classes, n_leaves)
    labels[0] = n_classes  # never seen in training
    margins, values = (
        np.round(np.log(unpacked(exp_margins), dtype="f")),
        rng.integers(3, size=(n_leaves, n_classes)),
    )
    expected_margins = margins + values[leaves]
    cpu.add_leaf_values(margins, leaves, values.astype(np.float32))
    np.testing.assert_array_equal(margins, expected_margins)

    offsets = np.outer([0, 0.5, 1, 1.5], rng.integers(8, size=n_classes)).astype(np.float32)
    sums = np.zeros((3, 4, n_classes))
    has_loss = rng.integers(2, size=4, dtype=np.int32)
    cpu.count(margins, labels, weights, offsets, has_loss, sums)
    onehot = np.eye(n_classes + 1, n_classes)[labels]
    for step, offset in enumerate(offsets):
        predicted = np.eye(n_classes)[(margins + offset).argmax(axis=1)]  # with many exact ties
        losses = -log_softmax(expected_margins + offset, axis=1) * has_loss[step]
        expected = [weights @ part for part in (predicted * onehot, predicted, losses * onehot)]
        np.testing.assert_allclose(sums[:, step], expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("is_sparse", [False, True], ids=["our walk", "XGBoost's walk"])
def test_leaves_are_those_of_the_tree_that_xgboost_grew(is_sparse):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=3000), rng.integers(40, size=3000)]).astype(np.float32)
    y = X[:, 0] + rng.normal(size=40)[X[:, 1].astype(int)]
    X[rng.random(X.shape) < 0.1] = np.nan
    matrix = xgboost.DMatrix(X, y)
    booster = xgboost.train({"max_depth": 7}, matrix, 1)
    splits = document.last_tree(booster)

    leaves = np.empty(len(X), np.int32)
    leaf_finder(splits, HOST, is_sparse)(X, leaves)
    pairs = set(zip(leaves, booster.predict(matrix, pred_leaf=True).ravel(), strict=True))
    assert len(pairs) == len(set(leaves)) == splits.n_leaves


def test_predictions_are_xgboosts_alone_in_a_batch_and_on_threads(monkeypatch):
    frame = make_frame(700, seed=1).astype({"shop": "category"})
    model = classifier(prior_correction=1, n_jobs=3).fit(make_frame(), "label")
    expected = model.get_booster().predict(model.to_dmatrix(frame))
    alone = [model.predict_proba(frame[row : row + 1]) for row in range(30)]
    np.testing.assert_array_equal(np.concatenate(alone), expected[:30])
    np.testing.assert_array_equal(model.predict_proba(frame), expected)
    np.testing.assert_array_equal(model.predict(frame), model.classes_[expected.argmax(axis=1)])
    monkeypatch.setattr(forest, "_FEWEST_SUMS_A_THREAD", 1)
    np.testing.assert_array_equal(model.predict_proba(frame), expected)


@given(
    st.lists(st.sampled_from([0, 0, 1, 2, 5.5]), min_size=1, max_size=80).map(np.array),
    st.integers(1, 40),
)
def test_a_lookup_parts_its_intervals_and_isolates_the_most_important(importance, most):
    edges = lookups.interval_edges(importance, most)
    n_leaves = len(edges) - 1
    splits = Tree.of_intervals(1, edges - 0.5, *np.ones((2, n_leaves)), n_features=2)
    codes = np.arange(len(importance), dtype=np.float32)
    leaves = np.empty(len(codes), np.int32)
    cpu.walk(np.column_stack([-codes, codes]), *splits.walking_tables(), leaves)
    assert splits.n_leaves == n_leaves <= most
    np.testing.assert_array_equal(np.flatnonzero(np.diff(leaves)) + 1, edges[1:-1])
    for code in np.argsort(-importance, kind="stable")[: (most - 1) // 2]:
        assert not importance[code] or (leaves == leaves[code]).sum() == 1


def test_ubjson_round_trip_keeps_a_model_byte_for_byte():
    raw = classifier().fit(make_frame(), "label").get_booster().save_raw()
    assert xgboost.Booster(model_file=ubjson.dumps(ubjson.loads(raw))).save_raw() == raw
