"""Data, scoring and process helpers that the benchmarks share."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from synthetic import long_tail

DATA_HELP = "folder of data sets, as `python benchmarks/datasets.py DATA` fills it"
SETS = ("payments", "timezones", "flights", "longtail")


def as_frame(X, y):
    return pd.DataFrame(X, columns=[f"x{i}" for i in range(X.shape[1])]).assign(label=y)


def longtail(n_rows, draw=0, n_classes=400):
    return as_frame(*long_tail(n_rows, n_classes, draw))


def load(folder, name):
    """Train, validation and test frames, each with a `label` column."""
    if name == "longtail":
        return [longtail(n, draw) for draw, n in enumerate((100_000, 20_000, 40_000))]
    train, val, test = (Path(folder, name, f"{s}.parquet") for s in ("train", "val", "test"))
    rows = pd.read_parquet(train)
    if val.exists():
        return [rows, pd.read_parquet(val), pd.read_parquet(test)]
    held = rows.sample(frac=1 / 8, random_state=0)
    return [rows.drop(held.index), held, pd.read_parquet(test)]


def blobs(n_rows, n_features, n_classes, draw=0):
    """Overlapping Gaussian classes with Zipf shares, for benchmarks that need only a shape."""
    centres = np.random.default_rng(0).normal(0, 5 / n_features**0.5, (n_classes, n_features))
    rng = np.random.default_rng(draw + 1)
    shares = 1 / np.arange(1, n_classes + 1)
    y = rng.choice(n_classes, n_rows, p=shares / shares.sum())
    y[:n_classes] = np.arange(n_classes)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    X += centres.astype(np.float32)[y]
    return X, y


def macro_recall(truth, predicted, known):
    """Over the classes that occur both in `truth` and in `known`."""
    recall = pd.Series(np.asarray(truth) == np.asarray(predicted)).groupby(np.asarray(truth)).mean()
    return float(recall[recall.index.isin(set(known))].mean())


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_growth(work, measure=None):
    """The result of `work()`, and how far `measure()`, by default resident memory, rose."""
    process = psutil.Process()
    measure = measure or (lambda: process.memory_info().rss)
    samples, done = [measure()], threading.Event()

    def watch():
        while not done.wait(0.005):
            samples.append(measure())

    threading.Thread(target=watch, daemon=True).start()
    try:
        return work(), max(samples) - samples[0]
    finally:
        done.set()


class Stopwatch:
    """Adds up the time within its `with` blocks."""

    seconds = 0.0

    def __enter__(self):
        self._began = time.perf_counter()

    def __exit__(self, *_):
        self.seconds += time.perf_counter() - self._began


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
