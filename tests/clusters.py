"""Real clusters and a real S3 server, all on loopback."""

import logging
import os
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import dask.dataframe
import pandas as pd
from helpers import wait_until

from sklearn_xgbgpu import DaskBackend, RayBackend

_NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


class DaskCluster(ExitStack):
    name = "dask"

    def __enter__(self):
        from distributed import Client, LocalCluster

        self.enter_context(patch.dict(os.environ, _NO_GPUS))
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **options
        )
        self.client = self.enter_context(Client(self.enter_context(cluster)))
        self.remote_backend = f"DaskBackend({cluster.scheduler_address!r}, heartbeat_timeout=8)"
        return self

    def backend(self, **options):
        return DaskBackend(self.client, **options)

    def collection(self, frame, n_partitions):
        return dask.dataframe.from_pandas(frame, npartitions=n_partitions)

    def collect(self, lazy):
        return pd.DataFrame(lazy.compute())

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
        import ray.data

        context = ray.init(
            "local", num_cpus=2, num_gpus=0, include_dashboard=False, logging_level="error"
        )
        self.callback(ray.shutdown)
        self.remote_backend = f"RayBackend({context.address_info['address']!r})"
        return self

    def backend(self, **options):
        return RayBackend(**options)

    def collection(self, frame, n_partitions):
        import ray.data

        step = -(-len(frame) // n_partitions)
        return ray.data.from_pandas([frame[at : at + step] for at in range(0, len(frame), step)])

    def collect(self, lazy):
        return lazy.to_pandas()

    def wait_until_idle(self):
        import ray

        wait_until(lambda: ray.available_resources().get("CPU") == 2, 60)


@contextmanager
def s3_server():
    """Yields the storage options of a server with one empty bucket, `lake`."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "testing", "secret": "made-up-secret", "endpoint_url": endpoint}
        s3fs.S3FileSystem(**options).mkdirs("lake", exist_ok=True)
        yield options
    finally:
        server.stop()
