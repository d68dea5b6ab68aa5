"""Large inputs: fifty million rows, a memory limit, growth, a round's parts, and loading."""

import argparse
import cProfile
import pstats
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
import pandas as pd
import psutil
import xgboost
from common import (
    blobs,
    header,
    in_new_process,
    longtail,
    macro_recall,
    peak_growth,
    row,
    timed,
)
from synthetic import merchants

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._kernels import cpu

ROWS_A_FILE = 250_000


def with_merchants(n_rows, draw, n_classes=400):
    """The reference job with text: longtail, and a million merchants' names."""
    frame = longtail(n_rows, draw, n_classes)
    return frame.assign(merchant=merchants(frame["label"].to_numpy(), n_classes, draw).to_pandas())


def write_lake(folder, n_rows, n_classes, make=longtail):
    """Files that are there already are kept."""
    step = min(n_rows, ROWS_A_FILE)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for part in range(n_rows // step):
        if not (path := Path(folder, f"{part:03d}.parquet")).exists():
            make(step, part + 3, n_classes).to_parquet(path, row_group_size=125_000)
    return folder


def new(threads, **arguments):
    XGBGPUClassifier(n_estimators=1).fit(*blobs(600, 5, 20))  # loads the compiled kernels
    return XGBGPUClassifier(
        **{"n_jobs": threads, "early_stopping": False, "device": "cpu"} | arguments
    )


def our_fit(lake, threads, arguments):
    model = new(threads, **arguments)
    _, peak = peak_growth(lambda: model.fit(lake, "label"))
    return peak, model.history_


def stock_peak(lake, threads):
    """The frame is loaded beforehand and not counted. One round of stumps is the least it needs."""
    X = pd.read_parquet(lake)
    y, model = X.pop("label"), xgboost.XGBClassifier(n_estimators=1, max_depth=1, n_jobs=threads)
    return peak_growth(lambda: model.fit(X, y))[1]


def growth(options):
    header("Rows", "Classes", "Seconds a round", "Peak (MB)", "Stock XGBoost's peak (MB)")
    for n_rows, n_classes in ((100_000, 400), (1_000_000, 400), (100_000, 4000)):
        with tempfile.TemporaryDirectory() as lake:
            write_lake(lake, n_rows, n_classes)
            peak, history = in_new_process(our_fit, lake, options.threads, {"n_estimators": 8})
            stock = n_rows > 100_000 and in_new_process(stock_peak, lake, options.threads)
        a_round = history["seconds"].diff().median()
        row(
            f"{n_rows:,}",
            f"{n_classes:,}",
            f"{a_round:.3f}",
            f"{peak / 1e6:,.0f}",
            f"{stock / 1e6:,.0f}" if stock else "",
        )


def whole_fit(files, make, threads, arguments):
    """Rounds, seconds, the process's peak and its rise in bytes, test scores, and the plan."""
    model = new(threads, **{"early_stopping": "auto", "random_state": 0} | arguments)
    before = psutil.Process().memory_info().rss
    (_, seconds), rise = peak_growth(lambda: timed(lambda: model.fit(files, "label")))
    test = make(500_000, draw=1000)
    truth, predicted = test.pop("label"), model.predict(test)
    scores = macro_recall(truth, predicted, model.classes_), (truth == predicted).mean()
    return len(model.history_), seconds, before + rise, rise, scores, model.memory_plan_


def measured(options, n_rows, make=longtail, **arguments):
    """Prints a row for the lake's first rows, and returns the rounds trained."""
    lake = write_lake(Path(options.lake, make.__name__), n_rows, 400, make)
    files = sorted(map(str, lake.iterdir()))[: n_rows // ROWS_A_FILE]
    fitted = in_new_process(whole_fit, files, make, options.threads, arguments)
    n_rounds, seconds, peak, rise, scores, plan = fitted
    sizes = peak, rise, plan.bytes_per_worker, plan.disk_bytes_per_worker
    row(
        f"{n_rows:,}",
        ", ".join(f"`{name}={value!r}`" for name, value in arguments.items()),
        f"{plan.working_rows:,}" if plan.working_rows else "all",
        n_rounds,
        f"{seconds:.0f}",
        *(f"{size / 2**30:.2f}" for size in sizes),
        *(f"{score:.4f}" for score in scores),
    )
    return n_rounds


def begin_whole_fits():
    sizes = "Peak (GiB)", "Its rise", "Plan", "Disk"
    scores = "Test macro recall", "Accuracy"
    header("Rows", "Arguments", "Working set", "Rounds", "Fit (s)", *sizes, *scores)


def fifty_million(options):
    begin_whole_fits()
    n_rounds = measured(options, 50_000_000)
    measured(options, 5_000_000)
    measured(options, 2_000_000, subsample=1, n_estimators=n_rounds, early_stopping=False)


def fifty_million_with_text(options):
    """The target is 20 minutes and 4 GiB on two cores."""
    begin_whole_fits()
    measured(options, 50_000_000, with_merchants)


def under_a_limit(options):
    begin_whole_fits()
    measured(options, 2_000_000, memory_limit="1GiB")
    measured(options, 2_000_000, subsample=1)


@numba.njit(fastmath=True)
def touch(values):
    for index in range(len(values)):
        values[index] *= np.float32(1.0001)


PARTS_OF_A_FIT = {
    "the pass over rows x classes": "shared/probabilities.py visit",
    "XGBoost's splits": "xgboost/core.py boost",
    "finding each row's leaf": "_boosting/rows_by_class.py find_leaves",
    "leaf values": "shared/leaves.py leaf_values",
    "validation scores": "_boosting/scorer.py score",
    "matrices": "shared/grower.py _build",
    "shedding rows": "shared/core.py _shed",
    "scans": "shared/core.py _redraw",
    "linear start": "_fit/linear_start.py linear_start",
    "reading": "_data/spool.py read_once",
    "encoding": "_boosting/loader.py load",
    "export": "shared/core.py export",
}


def seconds_by_part(fit):
    """For each of `PARTS_OF_A_FIT`, and then the whole."""
    profile = cProfile.Profile()
    _, seconds = timed(lambda: profile.runcall(fit))
    stats = pstats.Stats(profile).stats.items()
    spent = {f"{'/'.join(Path(file).parts[-2:])} {name}": s[3] for (file, _, name), s in stats}
    return [*(spent.get(key, 0) for key in PARTS_OF_A_FIT.values()), seconds]


def a_round(options):
    train, val = longtail(100_000), longtail(20_000, draw=1)
    values = np.ones(len(train) * 400, np.float32)
    limit = min(timed(lambda: touch(values))[1] for _ in range(6))
    header("longtail, 60 rounds, one thread (ms a round)", *PARTS_OF_A_FIT, "whole fit")
    for title, subsample in (("all rows", 1), ("defaults", None)):
        model = new(1, n_estimators=60, subsample=subsample)
        parts = seconds_by_part(lambda m=model: m.fit(train, "label", X_val=val))
        row(title, *(f"{1e3 * part / 60:.1f}" for part in parts))
    print(f"\nOne read and write of rows x classes: {1e3 * limit:.1f} ms.")
    for kernel in (cpu.update_and_sum, cpu.add_leaf_values, cpu.count):
        was_cached = not kernel.stats.cache_misses
        fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)  # cached code cannot be shown
        fresh.compile(kernel.signatures[0])
        is_wide = " x float>" in fresh.inspect_llvm(kernel.signatures[0])
        print(f"{kernel.__name__}: loaded from the cache {was_cached}, vectorised {is_wide}.")


def with_text(n_rows, draw, n_classes):
    """Eight columns of text, with 10 to 20,000 values each."""
    frame = longtail(n_rows, draw, n_classes)
    for index, n_values in enumerate((10, 20, 50, 200, 1000, 3000, 10_000, 20_000)):
        names = np.array([f"category {index}-{code}" for code in range(n_values)], object)
        ranks = frame[f"x{index}"].rank(pct=True, method="first").to_numpy()
        frame[f"x{index}"] = names[(ranks * (n_values - 1)).astype(int)]
    return frame


LOADERS = {
    "ours": {},
    "ours, `text_features=[]`": {"text_features": []},
    "the same with `subsample=1`": {"text_features": [], "subsample": 1},
    "pandas and XGBClassifier": {},
}


def until_ready(lake, threads, system):
    """Each fit is ended when it first creates a booster, which it does once it has its matrix."""
    model = new(threads, **LOADERS[system])

    def pandas_and_xgboost():
        X = pd.read_parquet(lake)
        y = X.pop("label")
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        xgboost.XGBClassifier(enable_categorical=True, n_jobs=threads).fit(X, y)

    def ready():
        with (
            patch.object(xgboost.Booster, "__init__", side_effect=InterruptedError),
            suppress(InterruptedError),
        ):
            pandas_and_xgboost() if "pandas" in system else model.fit(lake, "label")

    began = time.perf_counter()
    return peak_growth(ready)[1], time.perf_counter() - began


def loading(options):
    header("5,000,000 rows, 30 numbers and 8 texts, 12 classes", "Seconds", "Peak (MB)")
    with tempfile.TemporaryDirectory() as lake:
        write_lake(lake, 5_000_000, 12, with_text)
        for system in LOADERS:
            peak, seconds = in_new_process(until_ready, lake, options.threads, system)
            row(system, f"{seconds:.1f}", f"{peak / 1e6:,.0f}")


PARTS = {
    part.__name__: part
    for part in (fifty_million_with_text, fifty_million, under_a_limit, growth, a_round, loading)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--lake", help="a folder in which to keep each 8 GB of Parquet between runs"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.lake = options.lake or folder
        for name in options.parts:
            PARTS[name](options)
