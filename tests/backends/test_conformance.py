"""What must hold for every kind of source on every backend."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from clusters import table_of
from helpers import FailsAt, classifier, exact_macro_recall, make_frame

from sklearn_xgbgpu import open_source


def rows(n_rows, seed):
    """Sorted by label, so that each rank lacks half of the classes and categories. The features
    have few values, so that the quantile sketch is exact, but no two rows are copies."""
    frame = make_frame(n_rows + 50, seed=seed).round({"amount": 0, "b": 0, "c": 0, "d": 0})
    frame = frame.drop_duplicates()[:n_rows].sort_values("label", ignore_index=True)
    return frame.assign(w=1.0 + frame.index % 3)


FRAME, VAL = rows(3001, 0), rows(900, 1).set_axis(np.arange(900) * 3)


def on_pairs(quick, slow):
    """Runs a test for each "kind on backend". Modin's run only where it is installed."""
    cases = []
    for name in dict.fromkeys([*quick, *slow]):
        kind, backend = name.split(" on ")
        marks = [] if name in quick else [pytest.mark.slow]
        if kind == "modin":
            marks = [pytest.mark.skipif(not find_spec("modin"), reason="needs the `modin` extra")]
        cases.append(pytest.param(backend, kind, marks=marks, id=name))
    return pytest.mark.parametrize(("cluster", "kind"), cases, indirect=["cluster"])


# Every pair trains. After that, rows take one of four ways: they are read in this process, by the
# workers from a path, by the workers from their own engine, or by the driver for the workers.
EVERY_PAIR = [
    f"{kind} on {backend}"
    for backend in ("local", "dask", "ray", "spark")
    for kind in ("pandas", "path", "dask", "ray", "spark", "modin")
]
CHEAP = ["path on local", "dask on local", "path on dask", "dask on dask"]
DEAR = ["ray on ray", "spark on spark", "modin on ray"]


def estimator(backend, n_workers, **arguments):
    arguments |= {"colsample_bynode": 1, "max_depth": 3, "min_child_weight": 10}
    return classifier(
        backend=backend, n_workers=n_workers, n_jobs=1, class_weight={"class 05": 2}, **arguments
    )


def on_cluster(cluster, kind, **arguments):
    is_own = cluster.name == {"modin": "ray"}.get(kind, kind)
    n_workers = 1 if cluster.name == "local" else 2
    return estimator("auto" if is_own else cluster.backend(), n_workers, **arguments)


def with_validation(model, frame, validation):
    model.set_params(strategy="shared", prior_correction="auto")
    return model.fit(frame, "label", "w", X_val=validation, sample_weight_val="w")


def with_holdout(model, frame, _):
    model.set_params(strategy="per_class", early_stopping=True, calibration="temperature")
    return model.fit(frame, "label", "w")


@cache
def expected(fit):
    return fit(estimator("local", 1), FRAME, VAL)


def fitted_as_in_one_process(fit, cluster, kind, table, validation=None):
    model = fit(on_cluster(cluster, kind), table, validation)
    assert model.backend_ == cluster.name
    pd.testing.assert_frame_equal(model.class_report_, expected(fit).class_report_)
    usual = [pd.DataFrame(each._model.record.usual) for each in (model, expected(fit))]
    pd.testing.assert_frame_equal(*usual)
    np.testing.assert_allclose(
        model.predict_proba(FRAME), expected(fit).predict_proba(FRAME), atol=1e-4
    )
    return model


@on_pairs(quick=["pandas on local", "pandas on dask", *CHEAP, *DEAR], slow=EVERY_PAIR)
def test_a_fit_gives_the_model_of_one_process(cluster, kind, tmp_path):
    tables = table_of(kind, FRAME, tmp_path / "rows"), table_of(kind, VAL, tmp_path / "val")
    model = fitted_as_in_one_process(with_validation, cluster, kind, *tables)
    assert list(model.feature_names_in_) == list(FRAME.columns.drop(["label", "w"]))
    assert model.rows_per_worker_ == ([3001] if cluster.name == "local" else [1500, 1501])
    assert model.class_report_["training_rows"].to_dict() == FRAME["label"].value_counts().to_dict()
    exact = exact_macro_recall(VAL["label"], model.predict(VAL), VAL["w"])
    assert model.best_score_ == pytest.approx(exact, abs=1e-9)


def by_time(model, frame, _):
    model.set_params(strategy="shared", validation_by_time="day", refit=True, n_estimators=2)
    return model.fit(frame, "label", "w")


def by_group(model, frame, _):
    return model.set_params(validation_by_group="card", n_estimators=2).fit(frame, "label", "w")


@on_pairs(quick=["path on local", "dask on dask"], slow=DEAR)
def test_the_same_rows_are_held_out(cluster, kind, tmp_path):
    fitted_as_in_one_process(with_holdout, cluster, kind, table_of(kind, FRAME, tmp_path))


@on_pairs(quick=[], slow=["path on local", "dask on dask", "path on ray", "path on spark"])
@pytest.mark.filterwarnings("ignore:.*never occur in training")
def test_the_same_times_and_groups_are_held_out(cluster, kind, tmp_path):
    for fit in (by_time, by_group):
        fitted_as_in_one_process(fit, cluster, kind, table_of(kind, FRAME, tmp_path))


def collected(kind, result):
    if kind in ("pandas", "path"):
        return pd.DataFrame(result)
    assert type(result).__module__.startswith({"spark": "pyspark"}.get(kind, kind))
    if kind == "spark":
        assert result.columns[:-1] == list(VAL)
        frame = result.toArrow().to_pandas()
        assert frame["card"].tolist() == VAL["card"].tolist()
        return pd.DataFrame(frame[result.columns[-1]].tolist())
    if kind == "ray":
        return result.to_pandas()
    frame = pd.DataFrame(result.compute() if kind == "dask" else result.modin.to_pandas())
    assert frame.index.equals(VAL.index)
    return frame


@on_pairs(quick=[*CHEAP, *DEAR], slow=["path on ray", "path on spark", "ray on dask"])
def test_predictions_keep_the_rows_order(cluster, kind, tmp_path):
    here, table = expected(with_validation), table_of(kind, VAL, tmp_path)
    model = on_cluster(cluster, kind)._adopt(here._model)
    labels, proba = collected(kind, model.predict(table)), model.predict_proba(table)
    np.testing.assert_array_equal(labels.squeeze(), here.predict(VAL))
    np.testing.assert_array_equal(proba := collected(kind, proba), here.predict_proba(VAL))
    if kind in ("dask", "ray", "modin"):
        assert (list(labels), list(proba)) == (["prediction"], list(here.classes_))
    right = np.average(here.predict(VAL) == VAL["label"], weights=VAL["w"])
    assert model.score(table, "label", "w") == pytest.approx(right, abs=1e-12)


@on_pairs(quick=CHEAP, slow=DEAR)
def test_top_k_coverage_and_drift_are_those_of_one_process(cluster, kind, tmp_path):
    here, table = expected(with_holdout), table_of(kind, VAL, tmp_path)
    model = on_cluster(cluster, kind)._adopt(here._model)
    top, wanted = model.predict_top_k(table, 2), here.predict_top_k(VAL, 2)
    top = (
        top.toArrow().to_pandas().iloc[:, VAL.shape[1] :]
        if kind == "spark"
        else collected(kind, top)
    )
    assert top.to_dict("list") == wanted.to_dict("list")
    pd.testing.assert_frame_equal(model.drift_report(table), here.drift_report(VAL))
    pd.testing.assert_frame_equal(
        model.coverage_curve(table, "label"), here.coverage_curve(VAL, "label")
    )


@on_pairs(quick=CHEAP, slow=[*DEAR, "dask on spark"])
def test_one_ranks_failure_raises_its_cause(cluster, kind, tmp_path):
    """The other rank sees only a broken connection. Labels held apart ride along."""
    model = on_cluster(cluster, kind, early_stopping=FailsAt(2))
    where = "^" if cluster.name == "local" else r"\(rank 0\): "
    with pytest.raises(OSError, match=f"{where}the power went out"):
        model.fit(table_of(kind, FRAME.drop(columns="label"), tmp_path), FRAME["label"])


@on_pairs(quick=CHEAP, slow=[*DEAR, "ray on local", "spark on local", "dask on ray"])
def test_a_fold_of_a_view_trains_and_predicts_as_its_rows_do(cluster, kind, tmp_path):
    X, y = open_source(table_of(kind, FRAME, tmp_path)).split_label("label")
    fold = np.flatnonzero(FRAME.index % 3 != 1)
    shuffled = np.random.default_rng(0).integers(len(FRAME), size=500)
    model = on_cluster(cluster, kind).set_params(backend=cluster.backend()).fit(X[fold], y[fold])
    here = estimator("local", 1).fit(FRAME.iloc[fold], "label")
    np.testing.assert_allclose(
        model.predict_proba(X[shuffled]), here.predict_proba(FRAME.iloc[shuffled]), atol=1e-4
    )
