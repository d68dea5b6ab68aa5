"""Each part of a `Decision` against plain NumPy, and the table that it is given in."""

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_arrays, make_frame, write_files
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import Decision
from sklearn_xgbgpu._model import model as model_module
from sklearn_xgbgpu._predict.evaluation import evaluate

TRAIN = make_frame(400, 6)
ROWS = make_frame(60, 6, seed=1).assign(site=["n", "s", None, "w"] * 15, id=range(60))
CLASSES = np.unique(TRAIN["label"])
PARENTS = dict(zip(CLASSES, "aabbbc", strict=True))
COSTS = pd.DataFrame(1 - np.eye(6), CLASSES, CLASSES)


@pytest.fixture(scope="module")
def model():
    return classifier(prior_correction=1).fit(TRAIN, "label")


@pytest.fixture(scope="module")
def real():
    return classifier().fit(TRAIN, "label").predict_proba(ROWS).astype(float)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sets(st.sampled_from(list(vars(Decision())))))
def test_each_part_equals_plain_numpy(model, real, seed, parts):
    rng, mixed = np.random.default_rng(seed), np.random.default_rng(seed).permutation(6)
    listed = rng.random((3, 6)) < 0.5
    listed[0, 0] = True
    sites, codes = np.nonzero(listed)
    costs, parents = rng.normal(size=(6, 6)), rng.integers(3, size=6)
    everything = {
        "allowed": pd.DataFrame({"site": ROWS["site"].array[sites], "label": CLASSES[codes]}),
        "costs": pd.DataFrame(costs, CLASSES, CLASSES).iloc[mixed, mixed[::-1]],
        "parents": pd.Series(parents, CLASSES).iloc[mixed],
        "min_probability": rng.random(),
    }
    decision = Decision(**{name: everything[name] for name in parts})
    found = model.predict_top_k(ROWS, 2, decision=decision).astype(object)

    least, proba = decision.min_probability or 0, model.predict_proba(ROWS)
    for row, answer in enumerate(found.where(found.notna(), None).to_numpy().tolist()):
        may = np.vstack([listed, [False] * 6])[row % 4] | ("allowed" not in parts)
        chances = real[row] * may / (real[row] @ may or 1)
        order = np.argsort(chances @ costs if "costs" in parts else -proba[row], kind="stable")
        pairs = [*((CLASSES[k], chances[k]) for k in order if may[k]), *[(None, None)] * 2][:2]
        if "parents" in parts:
            sums = np.bincount(parents, chances)
            pairs.append((sums.argmax(), sums.max()) if may.any() else (None, None))
        assert answer[::2] == [label if (p or 0) >= least else None for label, p in pairs]
        np.testing.assert_allclose(
            np.float64(answer[1::2]), np.float64([p for _, p in pairs]), 1e-3
        )


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"allowed": pd.DataFrame({"label": ["rent"]})}, "`allowed` has 1 label.*'rent'"),
        ({"allowed": pd.DataFrame({"class": CLASSES})}, "one column 'label'"),
        ({"allowed": pd.DataFrame({"label": CLASSES, "Site": "n"})}, "Did you mean 'site'"),
        ({"allowed": pd.DataFrame({"label": CLASSES, "id": "007"})}, "'id' is text in `allowed`"),
        ({"allowed": pd.DataFrame({"label": CLASSES, "day": 1})}, "'day' is a number in"),
        ({"allowed": pd.DataFrame({"label": CLASSES, "id": "1,5"})}, "'id' is text in `allowed`"),
        ({"allowed": pd.DataFrame({"label": CLASSES, "day": "1/2/24"})}, "'day' is text in"),
        ({"allowed": list(CLASSES)}, "must be a pandas frame"),
        ({"costs": COSTS.rename(index={CLASSES[0]: "rent"})}, "index of `costs` has 1.*'rent'"),
        ({"costs": COSTS.iloc[:, 1:]}, "header of `costs` lacks the class 'class 00'"),
        ({"costs": COSTS.replace(1, np.inf)}, "finite.*'inf' for taking 'class 00' for 'class 01'"),
        ({"costs": COSTS.replace(0, np.nan)}, "finite.*'nan'"),
        ({"costs": COSTS.replace(0, "free")}, "finite.*'free'"),
        ({"parents": PARENTS | {"rent": "a"}}, "`parents` has 1 label.*'rent'"),
        ({"parents": PARENTS | {CLASSES[2]: None}}, "`parents` lacks the class 'class 02'"),
        ({"parents": pd.DataFrame({"label": [*CLASSES] * 2, "to": range(12)})}, "repeats"),
        *(({"min_probability": p}, "from 0 to 1") for p in (90, np.nan, "0.9", True)),
    ],
)
def test_a_wrong_part_is_named(model, parts, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict_top_k(ROWS, decision=Decision(**parts))


def test_frames_records_and_files_get_one_answer(model, tmp_path, monkeypatch):
    monkeypatch.setitem(model_module._CELLS_AT_ONCE, "cpu", 6 * 25)
    rows = ROWS.assign(site=["007", "7", None, "1.50"] * 15).drop(columns="label")
    allowed = pd.DataFrame({"site": ["007", "007", "7", None], "label": CLASSES[:4]})
    asked = {"k": 1, "keep": ["site"], "decision": Decision(allowed, COSTS, PARENTS, 0.6)}
    expected = model.predict_top_k(rows, **asked)
    assert expected["prediction_1"].fillna("none")[1:4].tolist() == [*CLASSES[2:4], "none"]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for X in (write_files(rows, tmp_path / "rows"), tmp_path / "rows.csv", rows.to_dict("records")):
        found = model.predict_top_k(X, **asked)
        pd.testing.assert_frame_equal(found.iloc[:, 1:], expected.iloc[:, 1:])
    assert model.predict_top_k(rows[:0], **asked).dtypes.equals(expected.dtypes)
    decision = Decision(None, COSTS, PARENTS, 0.6)
    alone = pd.concat(model.predict_top_k(rows[n : n + 1], decision=decision) for n in range(4))
    pd.testing.assert_frame_equal(alone, model.predict_top_k(rows[:4], decision=decision))


def test_whole_numbers_stay_whole_beside_an_empty_answer():
    X, y = make_arrays(200, 3)
    model = classifier().fit(X, y + 2**60)
    top = model.predict_top_k(X, 1)
    least = float(top["probability_1"].median())
    found = model.predict_top_k(X, 1, decision=Decision(min_probability=least))["prediction_1"]
    assert found.dropna().tolist() == top["prediction_1"][top["probability_1"] >= least].tolist()


def test_the_curve_and_the_scores_follow_the_decision(model):
    allowed = pd.DataFrame({"site": ["n"] * 6 + ["s"] * 3, "label": [*CLASSES, *CLASSES[:3]]})
    parts = {"allowed": allowed, "costs": COSTS, "parents": PARENTS}
    decision, true_parent = Decision(**parts, min_probability=0.99), ROWS["label"].map(PARENTS)
    curve = model.coverage_curve(ROWS, "label", decision=decision)
    assert curve["coverage"][0] == 0.5 and curve["parent_coverage"].max() > 0
    for threshold, coverage, accuracy, _, *of_parents in curve[::101].itertuples(index=False):
        top = model.predict_top_k(ROWS, 1, decision=Decision(**parts, min_probability=threshold))
        has_class = top["prediction_1"].notna()
        falls = ~has_class & top["parent"].notna()
        right = (top["prediction_1"] == ROWS["label"])[has_class].mean()
        expected = (
            has_class.mean(),
            right,
            falls.mean(),
            (top["parent"] == true_parent)[falls].mean(),
        )
        assert [coverage, accuracy, *of_parents] == pytest.approx(expected, nan_ok=True)

    found = evaluate(model._predictor(), ROWS, "label", decision=decision).by_parent().sort_index()
    top = model.predict_top_k(ROWS, 1, decision=Decision(**parts))
    hits = {
        "accuracy": top["prediction_1"] == ROWS["label"],
        "parent_recall": top["parent"] == true_parent,
    }
    np.testing.assert_allclose(found[list(hits)], pd.DataFrame(hits).groupby(true_parent).mean())


@pytest.mark.parametrize(
    "cells", [[False, True], [2023.0, 2024.0], pd.to_datetime(["2024-01-01", "2024-01-02"])]
)
def test_text_matches_the_value_that_it_spells(cells):
    typed = pd.Series(cells)
    text, (X, y) = typed.astype(str), make_arrays(60, 2)
    for own, listed in ((typed, text), (text, typed)):
        rows = pd.DataFrame({"a": X[:, 0], "label": own.array[y]})
        model = classifier(n_estimators=2).fit(rows, "label")
        decision = Decision(
            allowed=pd.DataFrame({"key": listed, "label": listed.array[::-1]}),
            costs=pd.DataFrame(1 - np.eye(2), listed, listed),
            parents=dict(zip(listed, "ab", strict=True)),
        )
        top = model.predict_top_k(rows[:2].assign(key=own), 1, decision=decision)
        assert top["prediction_1"].tolist() == own.tolist()[::-1]
        assert top["parent"].tolist() == ["b", "a"]


def test_a_record_with_a_misspelt_key_is_refused_among_others_too(model):
    decision = Decision(allowed=pd.DataFrame({"site": ["n", None], "label": CLASSES[:2]}))
    good, other = ROWS.drop(columns="id")[:2].to_dict("records")
    site = other.pop("site")
    for before in ([], [good]):
        found = model.predict_top_k([*before, other], 1, decision=decision)
        assert found["prediction_1"].iloc[-1] == CLASSES[1]
        with pytest.raises(ValueError, match="Did you mean 'Site'"):
            model.predict_top_k([*before, other | {"Site": site}], decision=decision)
