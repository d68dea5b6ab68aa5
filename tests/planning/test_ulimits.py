"""An error that a `ulimit` caused names it. A forked child takes each limit, and not the tests."""

import multiprocessing
import sys
import threading

import psutil
import pytest
from helpers import classifier, make_arrays, make_frame

from sklearn_xgbgpu_connectors.ulimits import explaining_ulimits

resource = pytest.importorskip("resource")
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*use of fork"),
]
X, Y = make_arrays()


def in_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(60)


def limit(kind, value):
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def fit_in_little_memory(kind, field):
    limit(kind, getattr(psutil.Process().memory_info(), field) + 2**29)
    classifier(n_estimators=10**8, early_stopping=False, n_jobs=1).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "field", "flag"), [("RLIMIT_AS", "vms", "-v"), ("RLIMIT_DATA", "data", "-d")]
)
def test_a_plan_that_does_not_fit_under_the_limit(name, field, flag):
    with pytest.raises(MemoryError, match=f"On worker local, `ulimit {flag}` limits"):
        in_child(fit_in_little_memory, getattr(resource, name), field)


def allocate_too_much():
    limit(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2**27)
    with explaining_ulimits():
        bytearray(2**30)


def test_an_allocation_over_the_limit():
    with pytest.raises(MemoryError, match="`ulimit -v` limits the process's address space"):
        in_child(allocate_too_much)


def with_no_files(method, *arguments):
    limit(resource.RLIMIT_NOFILE, 3)
    method(*arguments)


@pytest.mark.parametrize("method", ["fit", "predict"])
def test_open_files(method, tmp_path):
    make_frame().to_parquet(path := tmp_path / "rows.parquet")
    model = classifier().fit(path, "label")
    arguments = (path, "label") if method == "fit" else (path,)
    with pytest.raises(OSError, match="`ulimit -n` is 3. Raise"):
        in_child(with_no_files, getattr(model, method), *arguments)


@pytest.mark.parametrize("n_spare", [0, 20])
def test_a_fit_that_gets_too_few_threads(n_spare, monkeypatch):
    """Simulated, because the limit does not bind root. With 20, only OpenMP's would not start."""
    start, most = threading.Thread.start, threading.active_count() + n_spare

    def start_if_allowed(thread):
        if threading.active_count() >= most:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_if_allowed)
    with pytest.raises(RuntimeError, match="`ulimit -u`.*lower `n_jobs`"):
        classifier(n_jobs=37, n_estimators=1).fit(X, Y)


def test_other_errors_pass_as_they_are():
    with pytest.raises(KeyError), explaining_ulimits():
        raise KeyError("amount")
