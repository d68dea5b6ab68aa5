"""What is particular to Spark, in local mode and on two real executors."""

import gc
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import AuthenticationError

import numpy as np
import pyarrow as pa
import pytest
from clusters import SparkCluster, on, table_of
from helpers import classifier, make_frame, process_and_gpus, wait_until

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu._backends import spark as spark_backend
from sklearn_xgbgpu._backends.base import Job, Request
from sklearn_xgbgpu._backends.spark.task import Channel
from sklearn_xgbgpu._planning import devices
from sklearn_xgbgpu_connectors.frames import spark_frames

FRAME = make_frame(601)


@contextmanager
def session_of(cluster, request):
    with cluster.backend().connect(request) as open_session, open_session(request) as session:
        yield session


def on_each_worker(session):
    return session.run([Job(index, process_and_gpus) for index in range(len(session.workers))])


@pytest.mark.slow
@on("spark")
def test_no_rows_pass_through_the_driver_and_none_stay_in_spark(cluster, monkeypatch):
    def n_cached():
        return len(cluster.spark.sparkContext._jsc.getPersistentRDDs())

    monkeypatch.setattr(spark_frames.Packed, "download", lambda _: pytest.fail("downloaded"))
    monkeypatch.setattr(spark_backend._SparkSession, "_upload", lambda *_: pytest.fail("sent"))
    frame = FRAME.rename(columns={"amount": "sum(a.`b`)"}).assign(
        label=FRAME["label"].str[-2:].astype(int)
    )
    rows = table_of("spark", frame, None)
    source = open_source(rows)
    model = classifier(n_workers=2).fit(source, "label")
    assert model.rows_per_worker_ == [300, 301]
    assert model.score(source, "label") == model.score(frame, "label")
    np.testing.assert_array_equal(model.predict(rows).toArrow()["prediction"], model.predict(frame))
    assert n_cached()
    del source
    gc.collect()
    wait_until(lambda: not n_cached())


@on("spark")
@pytest.mark.slow
def test_uuid_labels_are_predicted_and_scored_as_bytes(cluster):
    labels = pa.array([bytes([n % 2]) * 16 for n in range(40)])
    table = pa.table({"n": np.arange(40) % 2, "label": labels})
    model = classifier(backend="local").fit(
        table.drop("label"), labels.cast(pa.binary(16)).cast(pa.uuid())
    )
    rows = cluster.spark.createDataFrame(table)
    assert model.predict(rows).toArrow()["prediction"].to_pylist() == labels.to_pylist()
    assert model.score(rows, "label") == 1


@on("spark")
def test_bad_input_is_refused_before_any_job(cluster):
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import functions

    def n_jobs():
        return len(cluster.spark.sparkContext.statusTracker().getJobIdsForGroup())

    rows = cluster.spark.createDataFrame(pa.table(FRAME))
    model, before = classifier(backend="local").fit(FRAME, "label"), n_jobs()
    with pytest.raises(TypeError, match="y is a Spark object.*column's name"):
        classifier().fit(rows, rows["label"])
    with pytest.raises(TypeError, match="'features' is a Spark ML vector"):
        classifier().fit(
            rows.withColumn("features", array_to_vector(functions.array("c"))), "label"
        )
    with pytest.raises(ValueError, match="no column 'Label'. Did you mean 'label'"):
        classifier().fit(rows, "Label")
    with pytest.raises(RuntimeError, match=r"needs 3 Spark worker.*local\[2\] has slots for 2"):
        classifier(backend="spark", n_workers=3).fit(FRAME, "label")
    with pytest.raises(ValueError, match="no column 'shop'"):
        model.predict(rows.drop("shop"))
    with pytest.raises(ValueError, match="'prediction' already"):
        model.predict(model.predict(rows))
    assert n_jobs() == before


@pytest.mark.slow
@on("spark")
def test_a_stage_that_cannot_start_gives_its_cause(cluster, monkeypatch):
    monkeypatch.setattr(cluster.spark.sparkContext, "pythonVer", "2.7")
    with pytest.raises(RuntimeError, match="(?s)failed as it started.*different version"):
        classifier(backend="spark").fit(FRAME, "label")


@pytest.mark.slow
@on("spark")
def test_a_stage_that_waits_too_long_for_slots_is_cancelled(cluster):
    with session_of(cluster, Request(n_workers=2)), pytest.raises(TimeoutError, match="has held"):
        classifier(backend=cluster.backend(queue_timeout=1)).fit(FRAME, "label")
    cluster.wait_until_idle()


@pytest.mark.slow
@on("spark")
def test_local_mode_gives_each_fake_gpu_a_new_process(cluster, monkeypatch):
    fakes = [devices.Gpu(uuid, "Fake", 2**30) for uuid in ("GPU-a", "GPU-b")]
    monkeypatch.setattr(devices, "visible_gpus", lambda: fakes)
    with session_of(cluster, Request("auto")) as session:
        ids, visible = zip(*on_each_worker(session), strict=True)
    assert visible == ("GPU-a", "GPU-b")
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in ids))


@pytest.mark.slow
@pytest.mark.cluster
def test_executors_give_one_rank_all_their_cores_and_their_fake_gpu(tmp_path, monkeypatch):
    import pyspark

    script = tmp_path / "gpus.sh"
    script.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["7", "8"]}'""")
    script.chmod(0o755)
    monkeypatch.setenv("SPARK_HOME", pyspark.__path__[0])
    settings = {
        "spark.master": "local-cluster[2,2,1024]",
        "spark.executor.cores": 2,
        "spark.executor.resource.gpu.amount": 1,
        "spark.worker.resource.gpu.amount": 1,
        "spark.worker.resource.gpu.discoveryScript": str(script),
    }
    with SparkCluster(**settings) as cluster:
        rows = table_of("spark", FRAME, None)
        model = classifier(device="cpu", n_workers=2).fit(rows, "label")
        assert model.rows_per_worker_ == [300, 301]
        with session_of(cluster, Request("auto")) as session:
            assert [gpu in ("7", "8") for _, gpu in on_each_worker(session)] == [True, True]
        with pytest.raises(TimeoutError, match="needs 3 Spark.* 2 core.*has slots for 2"):
            impatient = cluster.backend(startup_timeout=1)
            classifier(backend=impatient, device="cpu", n_workers=3, n_jobs=2).fit(FRAME, "label")


def test_a_channel_needs_the_secret():
    def caller(secret):
        return Channel(socket.create_connection(server.getsockname()), secret, False, 30)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(caller, b"wrong")
        with pytest.raises(AuthenticationError):
            Channel(server.accept()[0], b"right", True, 30)
        with socket.create_connection(server.getsockname()), pytest.raises((EOFError, OSError)):
            Channel(server.accept()[0], b"right", True, 0.1)  # the caller says nothing
        calling = pool.submit(caller, b"right")
        channel = Channel(server.accept()[0], b"right", True, 30)
        calling.result().send(lambda: 42)
        assert channel.recv()() == 42
        threading.Timer(0.1, channel.close).start()
        with pytest.raises(EOFError):
            channel.recv()
        calling.result().close()
