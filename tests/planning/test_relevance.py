"""Which features are related to the class, and how many count."""

import numpy as np
import pytest
from helpers import classifier
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu._planning import relevance
from sklearn_xgbgpu._planning.relevance import Relevance


def shifted(n_features, n_rows=4000, seed=0):
    """Each feature's mean depends on the class, all as strongly."""
    rng = np.random.default_rng(seed)
    y = rng.integers(20, size=n_rows)
    centres = np.column_stack([rng.permutation(20) / 8 for _ in range(n_features)])
    return centres[y] + rng.normal(size=(n_rows, n_features)), y


@pytest.mark.parametrize("n_features", [1, 5, 30])
def test_features_of_equal_worth_all_count(n_features):
    found = Relevance.of(*shifted(n_features), threads=2)
    assert found.n_effective == pytest.approx(n_features, rel=0.05)
    assert found.unrelated == ()


def test_a_feature_that_decides_outweighs_the_others():
    X, y = shifted(30)
    assert Relevance.of(np.column_stack([X, y]), y, threads=1).n_effective < 5


@settings(max_examples=20)
@given(seed=st.integers(0, 100), copied=st.lists(st.integers(0, 3), max_size=5))
def test_constants_and_copies_change_nothing(seed, copied):
    X, y = shifted(4, 500, seed)
    X = X.round(4)  # so that float32 ties the same values of a copy
    added = np.column_stack([np.exp(X[:, copied]), np.ones(len(y)), np.full(len(y), np.nan)])
    plain, padded = (Relevance.of(rows, y, threads=1) for rows in (X, np.hstack([X, added])))
    assert (padded.n_effective, padded.n_distinct) == (plain.n_effective, plain.n_distinct)
    assert padded.unrelated == (*plain.unrelated, *range(4, 6 + len(copied)))


def test_noise_is_unrelated_even_if_the_rows_are_sorted_by_class():
    (X, y), rng = shifted(3), np.random.default_rng(1)
    X = np.hstack([X, rng.random((len(y), 10)), rng.integers(3, size=(len(y), 10))])
    order = np.argsort(y)
    assert Relevance.of(X[order], y[order], threads=1).unrelated == tuple(range(3, 23))


@pytest.mark.parametrize(
    "feature",
    [
        pytest.param(lambda y, rng: rng.integers(100, size=len(y)) * 20 + y, id="finer than a bin"),
        pytest.param(lambda y, rng: np.where(y == 3, np.nan, rng.random(len(y))), id="missing"),
        pytest.param(lambda y, rng: (y != 3) | (rng.random(len(y)) < 0.9), id="a rare zero"),
    ],
)
def test_what_has_no_trend_is_related_too(feature):
    X, y = shifted(2)
    X = np.column_stack([X, feature(y, np.random.default_rng(1))])
    assert Relevance.of(X, y, threads=1).unrelated == ()


@pytest.mark.parametrize("n_together", [2, 3])
def test_features_that_act_together_are_found_among_noise(n_together):
    X = np.random.default_rng(n_together).random((2000, 25))
    y = (X[:, 0] * 6).astype(int) * 2 + (X[:, 1 : 1 + n_together] > 0.4).sum(axis=1) % 2
    assert Relevance.of(X, y, threads=1).unrelated == tuple(range(1 + n_together, 25))


def test_a_pair_is_found_that_halves_would_not_show():
    X = np.random.default_rng(0).random((2000, 10))
    y = (X[:, 0] * 6).astype(int) * 2 + (X[:, 1:3] * 4).astype(int).sum(axis=1) % 2
    assert Relevance.of(X, y, threads=1).unrelated == tuple(range(3, 10))


@settings(max_examples=15)
@given(seed=st.integers(0, 100), inside=st.sampled_from([-2, 0.5, 3, np.nan]))
def test_a_markers_edges_part_its_class_from_all_others(seed, inside):
    X, y = shifted(2, 1000, seed)
    y[:12] = 77
    values = np.where(y == 77, inside, np.random.default_rng(seed + 1).integers(2, size=len(y)))
    [marker] = Relevance.of(np.column_stack([X, values]), y, threads=1).markers
    assert (marker["feature"], marker["classes"]) == (2, [77])
    slots = np.searchsorted(marker["edges"], np.nan_to_num(values, nan=-np.inf))
    assert set(slots[:12]).isdisjoint(slots[12:])


def test_if_nothing_is_related_nothing_is_held_back():
    rng = np.random.default_rng(0)
    assert Relevance.of(rng.random((500, 4)), np.arange(500) % 20, 1) == Relevance.assumed(4)


def test_rows_of_no_weight_are_not_looked_at():
    X, y = shifted(2)
    has_weight = np.arange(len(y)) % 2
    X = np.column_stack([X, np.where(has_weight, np.random.default_rng(1).random(len(y)), -y)])
    assert classifier(n_estimators=1).fit(X, y, has_weight).params_["unrelated"] == [2]


@given(st.lists(st.sampled_from([-np.inf, -2.5, -0.0, 0.0, 1e-40, 3, np.nan]), min_size=2))
def test_rows_are_ordered_as_the_trees_order_them(cells):
    values, labels = np.array(cells), np.arange(len(cells)) % 2
    seen = np.fmax(values, -1e38).astype(np.float32)
    test = relevance._alone(values, labels, np.bincount(labels))
    assert (test is None) == (len(set(seen)) == 1)
    if test:
        assert test.order.tolist() == np.argsort(seen, kind="stable").tolist()
        assert np.diff(test.edges).tolist() == np.unique(seen, return_counts=True)[1].tolist()
