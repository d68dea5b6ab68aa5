"""Other libraries' private interfaces. Each test's name says which one a failure has lost."""

import inspect
import os
import sys

import dask
import dask.threaded
import joblib
import polars
import pyarrow as pa
import pytest
import xgboost
from clusters import on
from helpers import classifier, wait_until
from sklearn.callback import ProgressBar

from sklearn_xgbgpu._backends import internals
from sklearn_xgbgpu_connectors.frames import engine_internals as of_frames


def test_scikit_learn_keeps_callbacks_in_skl_callbacks():
    bar = ProgressBar()
    assert list(classifier().set_callbacks(bar)._skl_callbacks) == [bar]


def test_scikit_learn_has_init_callback_context():
    assert "max_subtasks" in inspect.signature(classifier()._init_callback_context).parameters


def test_xgboost_has_libpath_find_lib_path():
    assert os.path.isfile(xgboost.libpath.find_lib_path()[0])


def test_joblib_counts_its_backends_nesting_level():
    ask = joblib.delayed(internals.in_joblib_worker)
    assert not internals.in_joblib_worker()
    assert joblib.Parallel(2, backend="threading")([ask(), ask()]) == [True, True]


def test_dask_threaded_keeps_its_threads_in_default_pool_and_pools():
    dask.delayed(abs)(1).compute(scheduler="threads")
    dask.delayed(abs)(1).compute(scheduler="threads", num_workers=1)
    assert dask.threaded.default_pool is not None
    assert dask.threaded.pools


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_polars_calls_its_first_thread_polars_0():
    polars.thread_pool_size()
    wait_until(of_frames.has_polars_threads)


def _holds_slot_before_and_after_seceding():
    from distributed import rejoin, secede

    before = internals.holds_dask_slot()
    secede()
    after = internals.holds_dask_slot()
    rejoin()
    return before, after


def _worker_attributes(dask_worker):
    limit = dask_worker.memory_manager.memory_limit
    return dask_worker.state.nthreads, limit > 0, isinstance(dask_worker.extensions, dict)


@on("dask")
def test_distributed_threadpoolexecutor_has_thread_state_proceed(cluster):
    assert not internals.holds_dask_slot()
    assert cluster.client.submit(_holds_slot_before_and_after_seceding).result() == (True, False)


@on("dask")
def test_a_dask_worker_has_state_memory_manager_and_extensions(cluster):
    assert set(cluster.client.run(_worker_attributes).values()) == {(1, True, True)}


@on("ray")
def test_ray_private_worker_has_global_worker_mode(cluster):
    import ray

    assert not internals.in_ray_worker()
    assert ray.get(ray.remote(internals.in_ray_worker).remote())


@on("ray")
def test_ray_dataset_copy_takes_deep_copy(cluster):
    import ray

    dataset = ray.data.range(1)
    options = of_frames.with_own_context(dataset).context.execution_options
    assert options is not dataset.context.execution_options


@on("ray")
def test_ray_experimental_has_get_object_locations(cluster):
    import ray

    block = ray.put(bytes(2**20))
    assert ray.experimental.get_object_locations([block])[block]["node_ids"]


def test_ray_constants_enable_ray_cluster_decides_the_address(monkeypatch):
    services = pytest.importorskip("ray._private.services")
    monkeypatch.setattr(services.ray_constants, "ENABLE_RAY_CLUSTER", True)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    with internals.ray_on_one_machine():
        assert not services.ray_constants.ENABLE_RAY_CLUSTER
    assert services.ray_constants.ENABLE_RAY_CLUSTER


@on("spark")
def test_spark_jsc_has_max_num_concurrent_tasks(cluster):
    assert internals.spark_slots(cluster.spark.sparkContext) == 2


@on("spark")
def test_spark_jsc_status_tracker_has_executor_infos(cluster):
    assert len(internals.spark_running_tasks(cluster.spark.sparkContext)) == 1


def test_pyspark_sql_pandas_types_has_from_arrow_type():
    types = pytest.importorskip("pyspark.sql.types")
    assert of_frames.spark_type(pa.timestamp("us")) == types.TimestampNTZType()
