"""Text and vectors: recall and time beside the peers, and workers, memory and scaling.

Times are CPU seconds on one thread. Each run is a process of its own.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import pandas as pd
from clusters import cluster
from common import (
    header,
    in_new_process,
    load,
    macro_recall,
    peak_growth,
    row,
    stay_on_loopback,
)
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_xgbgpu import XGBGPUClassifier

TEXTS = {"banking77": ["text"], "job_titles": ["title"], "usda_food": ["name", "serving"]}
SETS = (*TEXTS, "payments", "banking77_vectors")


def ours(**arguments):
    return XGBGPUClassifier(prior_correction="auto", n_jobs=1, device="cpu", **arguments)


def cpu_timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def our_run(folder, name, seed=0, n_rows=None, **arguments):
    train, val, test = load(folder, name)
    ours(n_estimators=1).fit(train[:300], "label").predict(test[:1])  # loads the kernels
    train, model = train[:n_rows], ours(random_state=seed, **arguments)
    (_, seconds), peak = peak_growth(
        lambda: cpu_timed(lambda: model.fit(train, "label", X_val=val))
    )
    recall = macro_recall(test["label"], model.predict(test), train["label"])
    singles = [test[index : index + 1] for index in range(300)]
    one_row = np.median([cpu_timed(lambda X=X: model.predict(X))[1] for X in singles])
    size = len(model.get_booster().save_raw())
    return recall, seconds, one_row, size, peak, model.memory_plan_.bytes_per_worker


def defaults(options):
    sizes = "One row (ms)", "Model (MB)", "Peak (MiB)", "Plan"
    header("Set", "Macro recall", "Seeds", "Fit (s)", *sizes)
    for name in options.sets:
        runs = np.array([in_new_process(our_run, options.data, name, seed) for seed in range(3)])
        recall, seconds, one_row, size, peak, plan = runs.mean(axis=0)
        cells = f"{1e3 * one_row:.1f}", f"{size / 1e6:.1f}", f"{peak / 2**20:.0f}"
        seeds = f"{runs[:, 0].min():.3f} to {runs[:, 0].max():.3f}"
        row(name, f"{recall:.4f}", seeds, f"{seconds:.1f}", *cells, f"{plan / peak - 1:+.0%}")


def corrected_recall(score, classes, train, val, test):
    """With the multiple of the log class shares that is best on `val`."""
    offsets = -np.log(train["label"].value_counts()[classes].to_numpy())

    def recalls(rows, corrections):
        scores = score(rows)
        guesses = (classes[(scores + each * offsets).argmax(axis=1)] for each in corrections)
        return [macro_recall(rows["label"], each, train["label"]) for each in guesses]

    corrections = np.r_[0:0.25:0.025, 0.25:2:0.25]  # an SVM's margins are small
    return recalls(test, [corrections[np.argmax(recalls(val, corrections))]])[0]


def text_frames(folder, name):
    return [frame.fillna(dict.fromkeys(TEXTS[name], "")) for frame in load(folder, name)]


def svm_run(folder, name, cap):
    train, *others = text_frames(folder, name)
    kinds = {"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (3, 4)}
    steps = [(TfidfVectorizer(sublinear_tf=True, **k), c) for c in TEXTS[name] for k in kinds]
    model = make_pipeline(make_column_transformer(*steps), LinearSVC())
    _, seconds = cpu_timed(lambda: model.fit(train, train["label"]))
    return corrected_recall(model.decision_function, model.classes_, train, *others), seconds


def catboost_run(folder, name, cap):
    """It stops after the tree that passes `cap`, and is ended at twice that."""
    from catboost import CatBoostClassifier

    class Clock:
        def after_iteration(self, _):
            return time.process_time() < cap

    resource.setrlimit(resource.RLIMIT_CPU, (2 * cap, 2 * cap))
    train, *others = text_frames(folder, name)
    model = CatBoostClassifier(
        text_features=TEXTS[name], thread_count=1, verbose=False, allow_writing_files=False
    )
    X = train.drop(columns="label")
    _, seconds = cpu_timed(lambda: model.fit(X, train["label"], callbacks=[Clock()]))

    def score(rows):
        return model.predict(rows[X.columns], "RawFormulaVal", thread_count=1)

    return corrected_recall(score, model.classes_, train, *others), seconds


def peers(options):
    header("Set", "Peer", "Macro recall", "Fit (s)")
    runs = [(name, "TF-IDF and LinearSVC", svm_run) for name in TEXTS]
    for name, peer, run in [*runs, ("usda_food", "CatBoost", catboost_run)]:
        try:
            recall, seconds = in_new_process(run, options.data, name, options.cap)
            row(name, peer, f"{recall:.4f}", f"{seconds:.1f}")
        except BrokenProcessPool:
            row(name, peer, "no model", f"ended by its memory, or at {2 * options.cap}")


def workers(options):
    train, val, test = load(options.data, "usda_food")
    header("Engine", "Workers", "Macro recall on label-sorted files")
    with tempfile.TemporaryDirectory() as lake:
        ordered = train.sort_values("label")
        for index, part in enumerate(np.array_split(np.arange(len(train)), 4)):
            ordered.iloc[part].to_parquet(Path(lake, f"{index}.parquet"), index=False)

        def report(backend, n_workers):
            model = ours(backend=backend, n_workers=n_workers).fit(lake, "label", X_val=val)
            recall = macro_recall(test["label"], model.predict(test), train["label"])
            row(backend, n_workers, f"{recall:.4f}")

        report("local", 1)
        for engine in ("dask", "ray"):
            with cluster(engine):
                report(engine, 2)


def scaling(options):
    header("Rows of usda_food", "Fit (s)")
    for n_rows in (20_000, 200_000):
        seconds = in_new_process(our_run, options.data, "usda_food", 0, n_rows)[1]
        row(f"{n_rows:,}", f"{seconds:.1f}")


def embed(options):
    """Writes banking77_vectors into the data folder. It needs sentence-transformers."""
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    (folder := Path(options.data, "banking77_vectors")).mkdir()
    for name, rows in zip(("train", "val", "test"), load(options.data, "banking77"), strict=True):
        vectors = list(encoder.encode(rows["text"].tolist()))
        pd.DataFrame({"vector": vectors, "label": rows["label"]}).to_parquet(
            folder / f"{name}.parquet"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (embed, defaults, peers, workers, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="folder with the sets (see docs/benchmark-data.md)")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[1:])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--cap", type=int, default=300, help="CatBoost's seconds")
    options = parser.parse_args()
    stay_on_loopback()
    for part in options.parts:
        parts[part](options)
