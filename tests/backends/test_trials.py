"""Fits side by side, through joblib's backends."""

from itertools import combinations

import dask.dataframe
import joblib
import numpy as np
import pytest
from clusters import on
from helpers import classifier, hold_a_fake_gpu, make_frame, where_it_ran
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

FRAME = make_frame(600)
X, y = FRAME.drop(columns="label"), FRAME["label"]
every_joblib_backend = pytest.mark.parametrize(
    ("cluster", "name"),
    [
        ("local", "threading"),
        ("dask", "dask"),
        pytest.param("local", "loky", marks=pytest.mark.slow),
        pytest.param("ray", "ray", marks=pytest.mark.slow),
    ],
    indirect=["cluster"],
)


def side_by_side(name):
    if name == "ray":
        from ray.util.joblib import register_ray

        register_ray()
    return joblib.parallel_config(name, n_jobs=2)


@every_joblib_backend
def test_each_trial_keeps_to_its_own_process_and_cores(cluster, name):
    def sweep(backend, n_jobs):
        model, grid = classifier(backend=backend), {"max_depth": [2, 3]}
        search = GridSearchCV(model, grid, scoring=where_it_ran, n_jobs=n_jobs, cv=2, refit=False)
        return search.set_params(error_score="raise").fit(X, y).cv_results_

    with side_by_side(name):
        results = sweep("auto", 2)
    serial = sweep("local", 1)
    np.testing.assert_array_equal(results["mean_test_accuracy"], serial["mean_test_accuracy"])
    assert results["mean_test_is_local"].min() == 1
    assert results["mean_test_threads"].max() <= max(1, joblib.cpu_count() // 2)


@every_joblib_backend
def test_no_two_trials_are_on_one_fake_gpu(cluster, name, tmp_path):
    """There are two GPUs. Threads cannot choose, so they share the first."""
    n_jobs = 2 if name == "ray" else 3  # Ray allows no more than its CPUs
    with side_by_side(name):
        uses = joblib.Parallel(n_jobs)(joblib.delayed(hold_a_fake_gpu)(tmp_path) for _ in range(6))
    if name == "loky":  # its workers would keep their GPUs
        get_reusable_executor(reuse=True).shutdown()
    for (gpu, start, end), (other, other_start, other_end) in combinations(uses, 2):
        assert gpu != other or end <= other_start or other_end <= start
    assert len({gpu for gpu, *_ in uses}) == (2 if name in ("loky", "ray") else 1)


@on("dask")
@pytest.mark.parametrize("backend", ["auto", pytest.param("dask", marks=pytest.mark.slow)])
def test_trials_in_every_dask_slot_can_still_compute_their_frame(cluster, backend):
    rows = dask.dataframe.from_pandas(FRAME, npartitions=3).persist().drop(columns="card")

    def trial(rows):
        model = classifier(backend=backend).fit(rows, "label")
        return model.backend_, model.score(rows, "label")

    with side_by_side("dask"):
        results = joblib.Parallel()(joblib.delayed(trial)(rows) for _ in range(4))
    [(ran_on, score)] = set(results)
    assert (ran_on, score > 0.7) == ({"auto": "local"}.get(backend, backend), True)


@on("dask")
def test_a_pipeline_keeps_a_dask_frame_lazy(cluster, tmp_path):
    def noted(frame):
        (tmp_path / "computed").touch()
        return frame

    def halve(frame):
        return frame.assign(amount=frame["amount"] / 2)

    rows = dask.dataframe.from_pandas(FRAME, npartitions=3)
    pipeline = make_pipeline(FunctionTransformer(halve), classifier())
    pipeline.fit(rows.drop(columns="label"), rows["label"])
    assert (pipeline[-1].backend_, pipeline[-1].rows_per_worker_) == ("dask", [300, 300])
    lazy = pipeline.predict(rows.map_partitions(noted, meta=rows._meta))
    assert not (tmp_path / "computed").exists()
    np.testing.assert_array_equal(lazy.compute(), pipeline.predict(X))
    assert (tmp_path / "computed").exists()
