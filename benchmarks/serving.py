"""ONNX Runtime beside predict_proba, the time of contributions, and compact files."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA_HELP, blobs, header, in_new_process, load, macro_recall, peak_growth, row

from sklearn_xgbgpu import XGBGPUClassifier, load_model
from sklearn_xgbgpu._planning.host import resident_memory, return_freed_memory


def cpu_timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def fitted(options, name, strategy, **arguments):
    """The model, its file, the test rows and their labels. A model in the folder is kept."""
    train, val, test = load(options.data, name)
    path = Path(options.models, "-".join([name, strategy, *arguments]) + ".ubj")
    if not path.exists():
        rounds = options.per_class_rounds if strategy == "per_class" else None
        model = XGBGPUClassifier(strategy=strategy, n_estimators=rounds, n_jobs=1, device="cpu")
        model.set_params(**arguments).fit(train, "label", X_val=val).save_model(path)
    return load_model(path).set_params(n_jobs=1), path, test.drop(columns="label"), test["label"]


def damaged(rows):
    """With a tenth of each column missing, and a tenth of each column of text unseen."""
    rng, columns = np.random.default_rng(0), {}
    for name, cells in rows.items():
        if cells.dtype.kind == "O":
            cells = cells.astype("str").mask(rng.random(len(rows)) < 0.1, "never seen")
        columns[name] = cells.mask(rng.random(len(rows)) < 0.1)
    return pd.DataFrame(columns)


def feed(session, rows):
    def plain(cells):
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)).dt.total_seconds()
        if cells.dtype.kind == "O":
            return cells.to_numpy(object, na_value="<missing>")
        return cells.to_numpy(float)

    return {each.name: plain(rows[each.name]) for each in session.get_inputs()}


def exported(model, path, test, truth):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    data = model.to_onnx().SerializeToString()
    session, loading = cpu_timed(lambda: onnxruntime.InferenceSession(data, settings))
    worst = []
    for rows in (test.astype(dict.fromkeys(test.select_dtypes("category"), "str")), damaged(test)):
        inputs, one = feed(session, rows), feed(session, rows[:1])
        (_, found), seconds = cpu_timed(lambda inputs=inputs: session.run(None, inputs))
        worst.append(f"{np.abs(found - model.predict_proba(rows)).max():.1e}")
    _, alone = cpu_timed(lambda: [session.run(None, one) for _ in range(100)])
    sizes = (f"{size / 1e6:.1f}" for size in (len(data), path.stat().st_size))
    return *worst, *sizes, f"{loading:.1f}", f"{seconds / len(test) * 1e6:.0f}", f"{alone * 10:.2f}"


def explained(model, path, test, truth):
    rows, booster = test[:2000], model.get_booster()
    booster.set_param("nthread", 1)
    model.predict_contributions(rows[:2])  # loads the kernel and reads the trees
    found, seconds = cpu_timed(lambda: model.predict_contributions(rows))
    _, alone = cpu_timed(lambda: [model.predict_contributions(rows[i : i + 1]) for i in range(20)])
    margins = booster.predict(model.to_dmatrix(rows), output_margin=True).max(axis=1)
    few = model.to_dmatrix(rows[:5])
    _, stock = cpu_timed(lambda: booster.predict(few, pred_contribs=True))
    times = (f"{each * 1e3:.2f}" for each in (seconds / len(rows), alone / 20, stock / 5))
    return *times, f"{np.abs(found.sum(axis=1).to_numpy() - margins).max():.1e}"


def memory_of_serving(path, rows):
    """How far loading and predicting raise resident memory: at the peak, and afterwards."""
    X, y = blobs(100, 2, 3)
    small = XGBGPUClassifier(strategy="shared", n_estimators=1, n_jobs=1, device="cpu")
    small.fit(X, y).predict(X)  # loads the libraries and kernels
    return_freed_memory()
    before = resident_memory()

    def serve():
        model = load_model(path).set_params(n_jobs=1)
        model.predict(rows)
        return resident_memory() - before

    settled, peak = peak_growth(serve)
    return f"{peak / 1e6:.0f}, {settled / 1e6:.0f}"


def compacted(model, path, test, truth):
    small = path.with_suffix(".compact")
    _, saving = cpu_timed(lambda: model.save_model(small, compact=True))
    loaded, loading = cpu_timed(lambda: load_model(small).set_params(n_jobs=1))
    exact, rounded = model.predict_proba(test), loaded.predict_proba(test)
    labels = [model.classes_[each.argmax(axis=1)] for each in (exact, rounded)]
    return (
        *(f"{each.stat().st_size / 1e6:.1f}" for each in (path, small)),
        *(f"{macro_recall(truth, each, model.classes_):.4f}" for each in labels),
        f"{np.mean(labels[0] != labels[1]):.2%}",
        f"{np.abs(exact - rounded).max():.3f}",
        f"{saving:.1f}, {loading:.1f}",
        *(in_new_process(memory_of_serving, each, test) for each in (path, small)),
    )


PARTS = {
    "onnx": (
        exported,
        ["timezones", "flights"],
        "Largest difference|With missing and unseen|ONNX MB|Our MB|Load s|µs a row|One row, ms",
        {},
    ),
    "contributions": (
        explained,
        ["payments", "timezones", "flights"],
        "ms a row|One row, ms|XGBoost, ms a row|Largest gap to the margin",
        {},
    ),
    "compact": (
        compacted,
        ["omniglot", "timezones", "payments", "job_titles"],
        "Default, MB|Compact, MB|Recall|Compact recall|Labels changed|Largest difference"
        "|Save, load s|Default: peak, settled MB|Compact: peak, settled MB",
        {"prior_correction": "auto"},
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--sets", nargs="+", help="in place of each part's own")
    parser.add_argument("--strategies", nargs="+", default=["shared", "per_class"])
    parser.add_argument("--per-class-rounds", type=int, default=5)
    parser.add_argument("--models", help="a folder that keeps the models between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.models = options.models or scratch
        for measure, sets, titles, arguments in map(PARTS.get, options.parts):
            header("Set", "Strategy", *titles.split("|"))
            for name in options.sets or sets:
                for strategy in options.strategies:
                    figures = measure(*fitted(options, name, strategy, **arguments))
                    row(name, f"`{strategy}`", *figures)
