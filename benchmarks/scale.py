"""The reference job of fifty million rows with text, and the parts of a round."""

import argparse
import cProfile
import pstats
import tempfile
from pathlib import Path

import numba
import numpy as np
import psutil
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


def write_lake(folder, n_rows):
    """Gives the files. Those that are there already are kept."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, f"{part:03d}.parquet") for part in range(n_rows // ROWS_A_FILE)]
    for part, path in enumerate(paths):
        if not path.exists():
            with_merchants(ROWS_A_FILE, part + 3).to_parquet(path, row_group_size=125_000)
    return list(map(str, paths))


def new(threads, **arguments):
    XGBGPUClassifier(n_estimators=1).fit(*blobs(600, 5, 20))  # loads the compiled kernels
    return XGBGPUClassifier(
        **{"n_jobs": threads, "early_stopping": False, "device": "cpu"} | arguments
    )


def whole_fit(files, threads):
    """Rounds, seconds, the process's peak and its rise in bytes, test scores, and the plan."""
    model = new(threads, early_stopping="auto")
    before = psutil.Process().memory_info().rss
    (_, seconds), rise = peak_growth(lambda: timed(lambda: model.fit(files, "label")))
    test = with_merchants(500_000, draw=1000)
    truth, predicted = test.pop("label"), model.predict(test)
    scores = macro_recall(truth, predicted, model.classes_), (truth == predicted).mean()
    return len(model.history_), seconds, before + rise, rise, scores, model.memory_plan_


def reference_job(options):
    """The target is 20 minutes and 4 GiB for 50,000,000 rows on two cores."""
    files = write_lake(options.lake, options.rows)
    n_rounds, seconds, peak, rise, scores, plan = in_new_process(whole_fit, files, options.threads)
    sizes = peak, rise, plan.bytes_per_worker, plan.disk_bytes_per_worker
    titles = "Peak (GiB)", "Its rise", "Plan", "Disk", "Test macro recall", "Accuracy"
    header("Rows", "Working set", "Rounds", "Seconds", *titles)
    row(
        f"{options.rows:,}",
        f"{plan.working_rows:,}" if plan.working_rows else "all",
        n_rounds,
        f"{seconds:.0f}",
        *(f"{size / 2**30:.2f}" for size in sizes),
        *(f"{score:.4f}" for score in scores),
    )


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


PARTS = {part.__name__: part for part in (reference_job, a_round)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--lake", help="a folder that keeps the Parquet files between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.lake = options.lake or folder
        for name in options.parts:
            PARTS[name](options)
