import base64
import io
import re
import sys
import tracemalloc
from html.parser import HTMLParser
from xml.etree import ElementTree

import dask.dataframe
import matplotlib
import numpy as np
import pandas as pd
import pytest
from clusters import DaskCluster, table_of
from helpers import classifier, exact_macro_recall, make_arrays, make_frame, write_files
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, log_loss, recall_score
from sklearn.pipeline import make_pipeline

import sklearn_xgbgpu
from sklearn_xgbgpu import (
    ConfusedPairsDisplay,
    CoverageDisplay,
    MemoryPlanDisplay,
    PriorCorrectionDisplay,
    RecallBySizeDisplay,
    TrainingCurveDisplay,
    plan_memory,
)
from sklearn_xgbgpu._model import model as model_module
from sklearn_xgbgpu._plot.report import report
from sklearn_xgbgpu._predict.evaluation import evaluate

matplotlib.use("agg")
TRAIN, TEST = make_frame(), make_frame(700, seed=1)
MODEL = classifier(prior_correction=0.3).fit(TRAIN, "label", X_val=TEST)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_every_public_name_resolves():
    assert all(getattr(sklearn_xgbgpu, name) for name in sklearn_xgbgpu.__all__)
    assert not hasattr(sklearn_xgbgpu, "XGBClassifier")


@pytest.mark.parametrize("kind", ["frame", "files", "dask"])
def test_the_counts_equal_scikit_learns(kind, tmp_path, monkeypatch):
    monkeypatch.setitem(model_module._CELLS_AT_ONCE, "cpu", 12 * 90)
    rows = TEST.assign(w=np.arange(700) % 4 / 2)
    X = {
        "frame": lambda: rows,
        "files": lambda: write_files(rows, tmp_path),
        "dask": lambda: dask.dataframe.from_pandas(rows, 3),
    }[kind]()
    found, predicted = evaluate(MODEL._predictor(), X, "label", "w"), MODEL.predict(rows)
    recall = recall_score(rows.label, predicted, average=None, sample_weight=rows.w)
    assert np.allclose(found.by_class()["recall"], recall)
    loss = log_loss(rows.label, MODEL.predict_proba(rows), sample_weight=rows.w)
    assert found.scores.loc["log_loss", "score"] == pytest.approx(loss, rel=1e-4)
    pairs = rows.assign(p=predicted).query("label != p and w > 0").groupby(["label", "p"]).w.sum()
    mistakes = found.mistakes().set_index(["true", "predicted"])["rows"]
    assert mistakes.to_dict() == pairs.to_dict() and mistakes.is_monotonic_decreasing


@pytest.mark.cluster
@pytest.mark.slow
def test_a_cluster_counts_the_same(tmp_path):
    here = evaluate(MODEL._predictor(), TEST, "label")
    with DaskCluster():
        for X in (write_files(TEST, tmp_path), table_of("dask", TEST, None)):
            there = evaluate(MODEL._predictor(), X, "label")
            pd.testing.assert_frame_equal(there.mistakes(), here.mistakes())
            pd.testing.assert_frame_equal(there.by_correction(), here.by_correction())


def test_the_coverage_display_draws_the_curve():
    display = CoverageDisplay.from_estimator(MODEL, TEST, "label")
    curve = MODEL.coverage_curve(TEST, "label")
    for line, name in zip(
        display.ax_.lines, ["accuracy", "macro_recall", "threshold"], strict=True
    ):
        np.testing.assert_array_equal(line.get_xydata(), curve[["coverage", name]])


def test_the_trade_is_what_a_fit_with_each_correction_scores(strategy):
    def fit(correction):
        return classifier(strategy=strategy, prior_correction=correction).fit(TRAIN, "label")

    display = PriorCorrectionDisplay.from_estimator(fit(0.3), TEST, "label")
    drawn = [dict(line.get_xydata()) for line in display.ax_.lines[:2]]
    for correction in (0, 0.3, 1.25):
        predicted = fit(correction).predict(TEST)
        expected = accuracy_score(TEST.label, predicted), exact_macro_recall(TEST.label, predicted)
        assert [curve[correction] for curve in drawn] == pytest.approx(expected)


def test_rows_by_classes_are_never_held_whole(monkeypatch):
    monkeypatch.setitem(model_module._CELLS_AT_ONCE, "cpu", 2**16)
    model = classifier(n_estimators=1, max_depth=2).fit(*make_arrays(1000, 400))
    X, y = make_arrays(20_000, 400, seed=1)
    tracemalloc.start()
    evaluate(model._predictor(), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 400 * 4 / 8


def test_the_curve_marks_the_round_that_was_kept():
    figure, ax = pyplot.subplots()
    display = TrainingCurveDisplay.from_estimator(MODEL, ax=ax)
    lines = {line.get_label().split()[0]: line for line in ax.lines}
    assert (display.ax_, display.figure_) == (ax, figure)
    for name in ("Head", "Macro", "Tail"):
        assert np.array_equal(lines[name].get_ydata(), MODEL.history_[f"{name.lower()}_recall"])
    assert lines["Kept:"].get_xdata()[0] == MODEL.best_iteration_
    earlier = TrainingCurveDisplay(MODEL.history_, best_iteration=2).plot()  # not the last round
    assert earlier.ax_.lines[-1].get_xdata()[0] == 2


def test_recall_by_size_is_the_same_from_the_fit_and_from_its_validation_rows():
    expected = MODEL.class_report_[["training_rows", "recall"]]
    for arguments in ((), (TEST.drop(columns="label"), TEST.label)):
        [points] = RecallBySizeDisplay.from_estimator(MODEL, *arguments).ax_.collections
        assert np.allclose(points.get_offsets(), expected)


def test_confused_pairs_draws_the_commonest_or_says_there_are_none():
    display = ConfusedPairsDisplay.from_estimator(MODEL, TEST, "label", n_pairs=4)
    assert [bar.get_width() for bar in display.ax_.patches] == display.pairs["rows"][:4].tolist()
    ax = ConfusedPairsDisplay.from_estimator(MODEL, TEST, MODEL.predict(TEST)).ax_
    assert [text.get_text() for text in ax.texts] == ["No row was mistaken."]


def test_the_memory_plan_shows_its_verdict():
    job = {"n_rows": 10**7, "n_features": 38, "n_classes": 400, "strategy": "per_class"}
    plan = plan_memory(**job, memory_per_worker="8GiB")
    ax = MemoryPlanDisplay(plan).plot().ax_
    total, *buffers = (bar.get_width() * 2**30 for bar in ax.patches)
    assert total == pytest.approx(sum(buffers)) == plan.bytes_per_worker
    assert ax.get_title("left") == "Does not fit in 8.00 GiB"


def test_what_cannot_be_drawn_says_why(monkeypatch):
    unvalidated = classifier().fit(TRAIN, "label")
    for display in (TrainingCurveDisplay, RecallBySizeDisplay):
        with pytest.raises(ValueError, match="no validation rows"):
            display.from_estimator(unvalidated)
    with pytest.raises(NotFittedError):
        MemoryPlanDisplay.from_estimator(classifier())
    with pytest.raises(TypeError, match="last step"):
        TrainingCurveDisplay.from_estimator(make_pipeline(MODEL))
    with pytest.raises(ValueError, match="no rows to score"):
        RecallBySizeDisplay.from_estimator(MODEL, TEST[:0], "label")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        TrainingCurveDisplay.from_estimator(MODEL)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data)


def test_odd_labels_stay_text_in_the_plots_and_the_page():
    odd = ["<b>x</b>", "$a$", r"$\frac{$", "</script><script>", "\x1b[0m\x00"]
    shown = {*odd[:-1], r"\x1b[0m\x00"}
    X, y = make_arrays(300, 5)
    labels = np.array(odd, object)[y]
    model = classifier().fit(X, labels)
    display = ConfusedPairsDisplay.from_estimator(model, X, np.roll(labels, 1))
    display.figure_.savefig(io.BytesIO())  # a broken formula would raise here

    page = Page(report(model, evaluate(model._predictor(), X, np.roll(labels, 1)), "<b>", "<b>"))
    assert shown <= page.texts and "b" not in page.tags and page.tags.count("script") == 1
    assert len(page.sources) == 5 and all(each.startswith("data:") for each in page.sources)
    picture = ElementTree.fromstring(base64.b64decode(page.sources[2].partition(",")[2]))
    assert shown <= {name for text in picture.itertext() for name in re.split(" +→ +", text)}
