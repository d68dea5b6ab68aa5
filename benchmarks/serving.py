"""ONNX Runtime beside predict_proba, the time of explanations, and compact files."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import unicodedata
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA_HELP, blobs, header, in_new_process, macro_recall, peak_growth, row
from confidence import fitted, read

from sklearn_xgbgpu import DriftWarning, XGBGPUClassifier, load_model
from sklearn_xgbgpu._planning.host import resident_memory, return_freed_memory

# Latin, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, kana, Chinese and Hangul, each with its
# own marks. Then accents, emoji, halfwidth forms and ASCII's signs.
SCRIPTS = [
    *((0x41, 0x17F), (0x386, 0x3CE), (0x400, 0x45F), (0x5B0, 0x5EA), (0x621, 0x669)),
    *((0x901, 0x96F), (0xE01, 0xE59), (0x3041, 0x30FF), (0x4E00, 0x4E7F), (0xAC00, 0xAC7F)),
    *((0x300, 0x36F), (0x1F600, 0x1F64F), (0xFF21, 0xFF9F), (0x20, 0x3F)),
]
# It imports only ONNX Runtime and NumPy, and prints the seconds of its first answer and of others.
FIRST_ANSWER = """
import json, sys, time
import numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
seconds = []
for cells in json.load(sys.stdin):
    began = time.process_time() if seconds else 0
    session.run(None, {name: np.array([cell]) for name, cell in cells.items()})
    seconds.append(time.process_time() - began)
print(seconds[0], np.median(seconds[1:]))
"""


def cpu_timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def random_texts(n_rows, draw):
    """Texts of made-up words, which are those of their label's script more often than not."""
    rng = np.random.default_rng(0)
    words = [
        ["".join(map(chr, rng.integers(*ends, rng.integers(1, 7)))) for _ in range(40)]
        for ends in SCRIPTS
    ]
    rng, texts = np.random.default_rng(draw + 1), []
    for label in (labels := rng.integers(10, size=n_rows)):
        scripts = np.where(rng.random(6) < 0.4, label, rng.integers(len(SCRIPTS), size=6))
        chosen = (
            rng.choice(words[at]) + rng.choice([" ", " ", ""]) for at in scripts[: rng.integers(7)]
        )
        texts.append(unicodedata.normalize(rng.choice(["NFC", "NFD"]), "".join(chosen)))
    return pd.DataFrame({"text": texts, "label": labels})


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
            return cells.astype("str").to_numpy(object, na_value="\0")
        return cells.to_numpy(float)

    return {each.name: plain(rows[each.name]) for each in session.get_inputs()}


def exported(model, path, test, options):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    (file := path.with_suffix(".onnx")).write_bytes(model.to_onnx().SerializeToString())
    session, worst = onnxruntime.InferenceSession(file, settings), []
    for rows in (damaged(test[:5000]), test):
        inputs = feed(session, rows)
        (_, found), seconds = cpu_timed(lambda inputs=inputs: session.run(None, inputs))
        worst.append(f"{np.abs(found - model.predict_proba(rows)).max():.0e}")
    records = json.dumps(pd.DataFrame(inputs)[:500].to_dict("records"))
    command = [options.light_python, "-c", FIRST_ANSWER, file]
    first, later = map(float, subprocess.check_output(command, input=records, text=True).split())
    sizes = (f"{each.stat().st_size / 1e6:.1f}" for each in (file, path))
    return *worst, *sizes, f"{first:.2f}", f"{later * 1e3:.2f}", f"{seconds / len(test) * 1e6:.0f}"


def explained(model, path, test, options):
    rows = test[:10_000]
    _, seconds = cpu_timed(lambda: model.explain(rows))
    _, alone = cpu_timed(lambda: [model.explain(rows[at : at + 1]) for at in range(20)])
    rows = rows[:1000]
    sums = model.explain(rows, k=None).groupby("row")["contribution"].sum()
    sums = sums.reindex(rows.index, fill_value=0)
    sums += model.predict_contributions(rows)["(intercept)"].to_numpy()
    margins = model.get_booster().predict(model.to_dmatrix(rows), output_margin=True).max(axis=1)
    gap = np.abs(sums - margins).max()
    return f"{min(len(test), 10_000):,}", f"{seconds:.1f}", f"{alone / 20 * 1e3:.0f}", f"{gap:.0e}"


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


def compacted(model, path, test, options):
    small = path.with_suffix(".compact")
    _, saving = cpu_timed(lambda: model.save_model(small, compact=True))
    loaded, loading = cpu_timed(lambda: load_model(small).set_params(n_jobs=1))
    exact, rounded = model.predict_proba(test), loaded.predict_proba(test)
    labels = [model.classes_[each.argmax(axis=1)] for each in (exact, rounded)]
    return (
        *(f"{each.stat().st_size / 1e6:.1f}" for each in (path, small)),
        *(f"{macro_recall(test['label'], each, model.classes_):.4f}" for each in labels),
        f"{np.mean(labels[0] != labels[1]):.2%}",
        f"{np.abs(exact - rounded).max():.3f}",
        f"{saving:.1f}, {loading:.1f}",
        *(in_new_process(memory_of_serving, each, test) for each in (path, small)),
    )


PARTS = {
    "onnx": (
        exported,
        ["payments", "usda_food", "banking77", "job_titles", "scripts"],
        "Largest difference, damaged rows|Test rows|ONNX MB|Our MB|First answer, s|One row, ms"
        "|µs a row",
    ),
    "explain": (explained, ["payments"], "Rows|Seconds|One row, ms|Largest gap to the margin"),
    "compact": (
        compacted,
        ["omniglot", "timezones", "payments", "job_titles"],
        "Default, MB|Compact, MB|Recall|Compact recall|Labels changed|Largest difference"
        "|Save, load s|Default: peak, settled MB|Compact: peak, settled MB",
    ),
}


def model_and_rows(options, name):
    """The model, its file and the test rows. `scripts` is random text in ten scripts."""
    if name != "scripts":
        return *fitted(options, name), read(options, name, "test")
    path, model = Path(options.models, "scripts.ubj"), XGBGPUClassifier(text_features=["text"])
    model.set_params(n_jobs=1).fit(random_texts(5000, 0), "label").save_model(path)
    return model, path, random_texts(5000, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--sets", nargs="+", help="in place of each part's own")
    parser.add_argument("--models", help="a folder that keeps the models between runs")
    parser.add_argument("--light-python", default=sys.executable, help="with only ONNX Runtime")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    warnings.simplefilter("ignore", DriftWarning)
    with tempfile.TemporaryDirectory() as scratch:
        options.models = options.models or scratch
        for measure, sets, titles in map(PARTS.get, options.parts):
            header("Set", *titles.split("|"))
            for name in options.sets or sets:
                row(name, *measure(*model_and_rows(options, name), options))
