"""Clusters on one machine: scaling, xgboost.dask, the driver's memory, and fifty fits."""

import argparse
import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from common import (
    header,
    in_new_process,
    longtail,
    peak_growth,
    row,
    stay_on_loopback,
    timed,
)

from sklearn_xgbgpu import XGBGPUClassifier


@contextmanager
def cluster(engine):
    """Two workers' worth of CPUs. Yields the Dask client, or None."""
    if engine == "dask":
        from distributed import Client

        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(
            n_workers=2, threads_per_worker=1, silence_logs=logging.ERROR, **options
        ) as client:
            yield client
    else:
        import ray

        with ray.init("local", num_cpus=2, include_dashboard=False, logging_level="error"):
            yield None


def fit(lake, n_workers=2, **arguments):
    arguments = {"n_jobs": 1, "early_stopping": False, "device": "cpu"} | arguments
    return XGBGPUClassifier(n_workers=n_workers, **arguments).fit(lake, "label")


def scaling(lakes, engines, strategy="shared", n_rounds=100, n_rows=5_000_000):
    header("Engine", "Strategy", "Rounds", "One worker (s)", "Two (s)", "Faster")
    for engine in engines:
        with cluster(engine):
            fit(lakes[10_000], n_estimators=1)  # the workers import their libraries
            one, two = (
                timed(lambda n=n: fit(lakes[n_rows], n, strategy=strategy, n_estimators=n_rounds))[
                    1
                ]
                for n in (1, 2)
            )
        row(engine, strategy, n_rounds, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x")


def per_class_scaling(lakes, engines):
    scaling(lakes, engines, "per_class", 1, 1_000_000)


def seconds_a_round(files):
    return fit(files, 1, backend="local", n_estimators=10).history_["seconds"].diff()[2:].mean()


def ceiling(lakes, engines):
    """Two unconnected fits, each on half of the rows: what the machine allows with no cluster."""
    files = sorted(Path(lakes[1_000_000]).iterdir())
    with ThreadPoolExecutor(2) as pool:
        halves = max(pool.map(partial(in_new_process, seconds_a_round), [files[:2], files[2:]]))
    whole = seconds_a_round(files)
    header("All rows (s a round)", "Two halves at once", "Faster")
    row(f"{whole:.2f}", f"{halves:.2f}", f"{whole / halves:.2f}x")


def beside_xgboost_dask(lakes, engines):
    import dask.dataframe
    from xgboost import collective
    from xgboost import dask as xgboost_dask

    def stock(client, lake, params, n_rounds):
        rows = dask.dataframe.read_parquet(lake).persist()  # or X and y get unequal partitions
        matrix = xgboost_dask.DaskQuantileDMatrix(
            client, rows.drop(columns="label"), rows["label"], max_bin=params["max_bin"]
        )
        config = collective.Config(tracker_host_ip="127.0.0.1")
        return xgboost_dask.train(client, params, matrix, n_rounds, coll_cfg=config)

    header("Rows", "Rounds", "`per_class` (s)", "xgboost.dask (s)")
    with cluster("dask") as client:
        warm = fit(lakes[10_000], strategy="per_class", n_estimators=1, max_depth=1)
        stock(client, lakes[10_000], {"max_bin": warm.params_["max_bin"]}, 1)
        model, ours = timed(lambda: fit(lakes[100_000], strategy="per_class", n_estimators=3))
        _, theirs = timed(lambda: stock(client, lakes[100_000], model.params_, 3))
    row("100,000", 3, f"{ours:.1f}", f"{theirs:.1f}")


def driver_growth(engine, lakes):
    with cluster(engine):
        fit(lakes[10_000], n_estimators=1)
        return [
            peak_growth(lambda n=n: fit(lakes[n], n_estimators=2))[1] for n in (100_000, 1_000_000)
        ]


def driver_memory(lakes, engines):
    header("Engine", "Driver's peak growth at 100,000 rows (MiB)", "At 1,000,000 rows")
    for engine in engines:
        row(
            engine,
            *(f"{size / 2**20:.0f}" for size in in_new_process(driver_growth, engine, lakes)),
        )


def fifty_fits(lakes, engines):
    header("Engine", "The cluster's memory after fits 6 to 10 (MiB)", "After fits 46 to 50")
    for engine in engines:
        sizes = []
        with cluster(engine):
            for index in range(50):
                strategy = ("shared", "per_class")[index % 2]
                fit(lakes[10_000], strategy=strategy, n_estimators=1, max_depth=1, max_bin=16)
                sizes.append(cluster_memory())
        row(engine, *(f"{np.min(sizes[end - 5 : end]) / 2**20:.0f}" for end in (10, 50)))


def cluster_memory():
    total = 0
    for process in psutil.Process().children(recursive=True):
        try:
            total += process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total


PARTS = {
    part.__name__: part
    for part in (
        scaling,
        per_class_scaling,
        ceiling,
        beside_xgboost_dask,
        driver_memory,
        fifty_fits,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--engines", nargs="+", choices=["dask", "ray"], default=["dask", "ray"])
    options = parser.parse_args()
    stay_on_loopback()
    with tempfile.TemporaryDirectory() as folder:
        lakes = {n: str(Path(folder, str(n))) for n in (10_000, 100_000, 1_000_000, 5_000_000)}
        for n_rows, lake in lakes.items():
            Path(lake).mkdir()
            for part in range(4):
                longtail(n_rows // 4, draw=part).to_parquet(f"{lake}/{part}.parquet")
        for name in options.parts:
            PARTS[name](lakes, options.engines)
