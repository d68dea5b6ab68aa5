"""Real clusters and a real S3 server, all on loopback, and each engine's kind of table."""

import logging
import os
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import wait_until, write_files

from sklearn_xgbgpu import DaskBackend, RayBackend, SparkBackend

_NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
# Of a table's rows, by partition.
_SHARES = (0.7, 0, 0.05, 0.25)


def on(*names):
    """Runs a test once for each of these, as its `cluster`."""
    return pytest.mark.parametrize("cluster", names, indirect=True)


class NoCluster(ExitStack):
    name = "local"

    def backend(self):
        return "local"

    def wait_until_idle(self):
        pass


class DaskCluster(ExitStack):
    name = "dask"

    def __enter__(self):
        from distributed import Client, LocalCluster

        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        # This long after a worker's death, LocalCluster retires its nanny for good if the worker
        # is absent, as it is when the next test has just killed it again.
        self.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}))
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            silence_logs=logging.CRITICAL,
            env=_NO_GPUS,
            **options,
        )
        self.client = self.enter_context(Client(self.enter_context(cluster)))
        self.remote_backend = f"DaskBackend({cluster.scheduler_address!r}, heartbeat_timeout=8)"
        return self

    def backend(self, **options):
        return DaskBackend(self.client, **options)

    def wait_until_idle(self):
        def is_idle():
            answers = self.client.run(_has_no_rank, on_error="ignore")
            return list(answers.values()) == [True, True]

        wait_until(is_idle, 60)


def _has_no_rank():
    return not any(thread.name == "sklearn_xgbgpu" for thread in threading.enumerate())


class RayCluster(ExitStack):
    name = "ray"

    def __enter__(self):
        import ray

        context = ray.init(
            "local", num_cpus=2, num_gpus=0, include_dashboard=False, logging_level="error"
        )
        self.callback(ray.shutdown)
        self.remote_backend = f"RayBackend({context.address_info['address']!r})"
        return self

    def backend(self, **options):
        return RayBackend(**options)

    def wait_until_idle(self):
        import ray

        wait_until(lambda: ray.available_resources().get("CPU") == 2, 60)


class SparkCluster(ExitStack):
    name = "spark"

    def __init__(self, **settings):
        super().__init__()
        self._settings = {
            "spark.master": "local[2]",
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.log.level": "OFF",
            "spark.sql.timestampType": "TIMESTAMP_NTZ",
            **settings,
        }

    def __enter__(self):
        from pyspark.sql import SparkSession

        self.spark = self.enter_context(SparkSession.builder.config(map=self._settings).create())
        return self

    def backend(self, **options):
        return SparkBackend(**options)

    def wait_until_idle(self):
        wait_until(lambda: not self.spark.sparkContext.statusTracker().getActiveJobsIds(), 60)


class Running:
    """Clusters last from one test to the next that needs them. Any other would sway "auto"."""

    def __init__(self):
        self._clusters = {}

    def only(self, names):
        for name in set(self._clusters) - set(names):
            self._clusters.pop(name).close()
        for kind in (NoCluster, DaskCluster, RayCluster, SparkCluster):
            if kind.name in names and kind.name not in self._clusters:
                with patch.dict(os.environ, _NO_GPUS):
                    self._clusters[kind.name] = kind().__enter__()
        return self._clusters


def table_of(kind, frame, folder):
    """The rows as that kind of source, in uneven partitions, one of them empty."""
    ends = np.round(np.cumsum([0, *_SHARES]) * len(frame)).astype(int)
    pieces = [frame.iloc[ends[index] : ends[index + 1]] for index in range(len(_SHARES))]
    if kind == "path":
        return write_files(frame, folder, _SHARES)
    if kind == "dask":
        return dask.dataframe.from_map(pd.DataFrame, pieces, meta=frame[:0])
    if kind == "ray":
        import ray.data

        return ray.data.from_pandas(pieces)
    if kind == "modin":
        import ray
        from modin.distributed.dataframe.pandas import from_partitions

        blocks = [[ray.put(piece.iloc[:, :3]), ray.put(piece.iloc[:, 3:])] for piece in pieces]
        return from_partitions(blocks, None)
    return _spark_frame(pieces) if kind == "spark" else frame


def _spark_frame(pieces):
    from pyspark.sql import SparkSession, functions

    spark = SparkSession.active()
    first, *others = (
        spark.createDataFrame(pa.Table.from_pandas(piece, preserve_index=False)).coalesce(1)
        for piece in pieces
        if len(piece)
    )
    nulls = [functions.lit(None).cast(column.dataType) for column in first.schema]
    frame = first.union(spark.range(0, 1, 1, 1).where("id < 0").select(nulls))
    for other in others:
        frame = frame.union(other)
    return frame


@contextmanager
def s3_server():
    """Yields the storage options of a server with one empty bucket, `lake`."""
    import s3fs
    from moto.s3.models import s3_backends
    from moto.server import ThreadedMotoServer

    s3_backends.reset()  # moto keeps its objects from one server to the next
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "testing", "secret": "made-up-secret", "endpoint_url": endpoint}
        s3fs.S3FileSystem(**options).mkdirs("lake", exist_ok=True)
        yield options
    finally:
        server.stop()
