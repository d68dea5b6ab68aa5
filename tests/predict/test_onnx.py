import datetime as dt
import json
import pickle
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from helpers import classifier, make_arrays, make_frame, make_shops
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import NotFittedError

from sklearn_xgbgpu import load_model
from sklearn_xgbgpu._cli import main
from sklearn_xgbgpu._data.kinds.dates import calendar_parts
from sklearn_xgbgpu._data.names import as_rounded_text
from sklearn_xgbgpu._onnx.columns import _calendar
from sklearn_xgbgpu._onnx.graph import Graph

FORMATS = Path(__file__).parents[1] / "formats"
CODES = np.arange(90) % 3


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def as_input(cells, described):
    if described.type == "tensor(string)":
        return np.array(["\x01" if pd.isna(cell) else str(cell) for cell in cells], object)
    if len(described.shape) == 2:
        return np.stack([c if np.ndim(c) else np.full(described.shape[1], np.nan) for c in cells])
    if cells.dtype.kind == "M":
        cells = cells - pd.Timestamp(0, tz=cells.dt.tz)
    return (cells.dt.total_seconds() if cells.dtype.kind == "m" else cells).to_numpy(float)


def check(model, rows, feed=None, exported=None):
    session = session_of(exported or model.to_onnx())
    feed = feed or {each.name: as_input(rows[each.name], each) for each in session.get_inputs()}
    feed = {name: a.astype(float) if a.dtype.kind == "f" else a for name, a in feed.items()}
    labels, probabilities = session.run(None, feed)
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-5)
    assert labels.tolist() == model.predict(rows).tolist()
    assert len(session.run(None, {name: cells[:0] for name, cells in feed.items()})[1]) == 0
    return session


def with_gaps(rows):
    return rows.mask(np.random.default_rng(0).random(rows.shape) < 0.15)


@pytest.mark.parametrize("n_classes", [2, 12])
def test_the_runtime_agrees_on_missing_values_and_new_categories(strategy, n_classes, tmp_path):
    def rows(seed):
        frame = make_frame(1500, n_classes, seed).assign(empty=np.nan)
        later = pd.to_timedelta((frame["c"] * 2e7).round(), "s")
        return with_gaps(frame.drop(columns="label").assign(day=frame["day"] + later)), frame.label

    model = classifier(strategy=strategy, prior_correction=0.5, text_features=[]).fit(*rows(0))
    assert len(model._model.schema.columns[6].calendar_parts) == 4
    session = check(model, rows(1)[0].replace({"shop 1": "new", "card 7": "new"}))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [*model.classes_]
    model.save_model(tmp_path / "model.ubj")
    assert model.to_onnx().ByteSize() < (tmp_path / "model.ubj").stat().st_size


def test_deep_splits_on_sets_of_categories():
    rows = make_shops(4000).assign(label=lambda rows: rows["label"] % 3)
    rows = rows.assign(shop=rows["shop"].str[-2:], other=rows["shop"].str[:2])
    model = classifier(strategy="per_class", text_features=[], max_depth=8, n_estimators=2)
    assert len(model.fit(rows, "label")._model.nodes.sets) > 500
    check(model, with_gaps(rows))


def test_what_it_remembers_of_an_id():
    rows = make_frame(900).assign(invoice=lambda r: r["label"] + (r.index // 25).astype(str))
    rows["invoice"] = pd.factorize(rows["invoice"])[0]
    rows = rows[["amount", "b", "invoice", "label"]].astype({"invoice": "category"})
    model = classifier(n_estimators=2).fit(rows, "label")
    assert model._model.schema.columns[2].kind == "identifier"
    check(model, rows[:99].astype({"invoice": float}))


@pytest.mark.parametrize(("strategy", "width"), [("per_class", 3), ("shared", 130)])
def test_a_linear_start_of_vectors_and_categories(strategy, width):
    rows, rng = make_shops(3000), np.random.default_rng(0)
    vectors = rng.normal(size=(20, width))[rows["label"]] / width + rng.normal(size=(3000, width))
    model = classifier(strategy=strategy, n_estimators=2).fit(rows.assign(v=[*vectors]), "label")
    assert {term.kind for term in model._model.linear.terms} == {"vector", "category", "number"}
    vectors[:3, 0] = np.nan, 1e6, -1e6
    new = with_gaps(rows[:99]).replace("7", "new").assign(v=[*vectors[:98], None])
    check(model, new)


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([10, -2, 5]),
        pd.Series([0.1, 0.2, 7], dtype="float32"),
        pd.Series([Decimal("1.10"), Decimal("2.25"), Decimal(3)]),
        pd.Series([2**60, 2**60 + 1, 3]),
        pd.Series([True, False, None], dtype="boolean"),
        pd.Series(pd.date_range("2024-03-01", periods=3, freq="1500ms", tz="Asia/Tokyo")),
        pd.Series(pd.to_timedelta([1, 2, None], "s")),
        pd.Series(["", "é", None]),
    ],
    ids=lambda cells: str(cells.dtype),
)
def test_each_type_as_a_value_and_as_a_category(cells):
    rows = pd.DataFrame({"prediction": cells[CODES].array, "~0": 1})  # names that the graph wants
    for categorical in ("auto", ["prediction"]):
        model = classifier(categorical_features=categorical, n_estimators=1).fit(rows, CODES)
        check(model, rows)
    assert model.score(rows, CODES) == 1


@pytest.mark.parametrize("labels", [[-1.0, 0.0, 2.0], [True, False, True], np.uint8([3, 2, 1])])
def test_a_matrix_is_one_input_and_labels_keep_their_type(labels):
    X, y = make_arrays(200, 3)
    check(classifier(n_estimators=1).fit(X, np.array(labels)[y]), X, {"X": X})


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([dt.date(2024, 1, day) for day in (1, 2, 3)], "2024-01-02"), ([b"a", b"\xff", b"c"], "ff")],
)
def test_other_labels_are_text(labels, expected):
    exported = classifier().fit(CODES[:, None], [labels[code] for code in CODES]).to_onnx()
    assert session_of(exported).run(["prediction"], {"X": np.ones((1, 1))})[0].tolist() == [
        expected
    ]
    assert exported.ir_version == 12  # the first that ONNX Runtime 1.23 refuses
    assert [each.domain for each in exported.opset_import] == ["", "ai.onnx.ml"]


def test_zeros_are_missing_after_a_sparse_fit(strategy):
    X, y = make_arrays(400, 3)
    X *= np.abs(X) > 1
    check(classifier(strategy=strategy).fit(sparse.csr_matrix(X), y), X, {"X": X})


@pytest.mark.parametrize("version", ["v1", pytest.param("v2", marks=pytest.mark.slow)])
def test_saved_models(strategy, version):
    rows = pd.read_parquet(FORMATS / version / "rows.parquet")
    check(load_model(FORMATS / version / f"{strategy}.ubj"), with_gaps(rows))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_pickled_models(version):
    X = make_arrays(50, 3, 2)[0]
    check(pickle.loads((FORMATS / version / "pipeline.pkl").read_bytes())[-1], X, {"X": X})


@pytest.mark.parametrize(
    "cells", [[0.1, 2**30 + 1, 1 / 3], pd.date_range("2024", periods=3, freq="8h")]
)
def test_categories_that_older_models_named_after_their_float32(cells):
    rows = pd.DataFrame({"x": pd.Series(cells)[CODES].array})
    model = classifier(categorical_features=["x"], n_estimators=1).fit(rows, CODES)
    schema, old_names = model._model.schema, as_rounded_text(pa.array(cells))
    column = replace(schema.columns[0], categories=old_names, has_rounded_names=True)
    model._model.schema = replace(schema, columns=(column,))
    assert len(set(model.predict(rows))) == 3
    check(model, rows)


PARTS = "time_of_day", "weekday", "day_of_month", "month"


@pytest.fixture(scope="module")
def calendar_session():
    graph = Graph("~")
    for name, part in _calendar(graph.input("days", np.float64, ["rows"])).items():
        graph.output(part, name, np.float64, ["rows"])
    return session_of(graph.to_model("calendar", "0", {}))


@given(st.integers(-6 * 10**10, 25 * 10**10))
@example(4_107_456_000)  # 2100 has no leap day
@example(951_696_000)  # 2000 has one
def test_the_calendar_is_numpys(calendar_session, second):
    days = np.append(second / 86400 + np.arange(1500), np.nan)
    found = calendar_session.run(PARTS, {"days": days})
    np.testing.assert_array_equal(found, list(calendar_parts(days, PARTS)))


def test_what_is_lacking_is_named(monkeypatch):
    with pytest.raises(NotFittedError):
        classifier().to_onnx()
    model = classifier().fit(pd.DataFrame({"": CODES}), CODES)
    with pytest.raises(ValueError, match="Column '' needs a name"):
        model.to_onnx()
    for name in [name for name in sys.modules if name.startswith("sklearn_xgbgpu._onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"sklearn_xgbgpu\[onnx\]"):
        model.to_onnx()


def test_the_command_exports_a_model_that_reads_texts(tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)))

    monkeypatch.chdir(tmp_path)
    rows = FORMATS / "v2" / "rows.parquet"
    fit = "fit", rows, "--label", "label", "--n-estimators", 2, "-o", "model.ubj", "--text", "note"
    assert run(*fit, "--no-text").exit_code == 2
    assert run(*fit, "--text", "shop").exit_code == 0
    assert run("export", "model.ubj", "-o", "model.ubj").exit_code == 2
    facts = json.loads(run("export", "model.ubj", "-o", "model.onnx", "--json").stdout)
    assert set(facts) == {"inputs", "outputs", "n_bytes"}
    assert facts["inputs"]["day"] == "float64, seconds since 1970"
    model = load_model("model.ubj")
    assert len(model.text_features_) == 2
    check(model, with_gaps(pd.read_parquet(rows)), exported=onnx.load("model.onnx"))


@pytest.mark.parametrize("text_features", [[], ["note"]])
def test_a_missing_text_is_not_an_empty_one(text_features):
    rows = pd.DataFrame({"note": np.array(["", None, "paid"])[CODES]})
    model = classifier(n_estimators=2, text_features=text_features).fit(rows, CODES)
    assert model.predict(rows[:3]).tolist() == [0, 1, 2]
    check(model, rows)
