"""`device="auto"` and `backend="auto"` end in a model, and warn once of what they pass over.

NVML is faked, and the stand-in plays CuPy and XGBoost's GPU code.
"""

import inspect
import sys
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
import xgboost
from emulation import cupy, emulated_libraries
from helpers import classifier, make_arrays

from sklearn_xgbgpu import DaskBackend, RayBackend
from sklearn_xgbgpu._backends import choice
from sklearn_xgbgpu._backends.base import Request
from sklearn_xgbgpu._backends.connection import connected
from sklearn_xgbgpu._kernels import cpu, gpu
from sklearn_xgbgpu._planning import devices
from sklearn_xgbgpu_connectors.source import Partition, Source

X, Y = make_arrays(600)
MIB = 2**20


@pytest.fixture(autouse=True)
def _libraries(cards, monkeypatch):
    monkeypatch.setattr(gpu, "_checked_kernels", gpu._checked_kernels.__wrapped__)
    build = xgboost.build_info() | {"USE_CUDA": True, "CUDA_VERSION": [13, 3]}
    monkeypatch.setattr(xgboost, "build_info", lambda: build)
    devices.can_predict_on_gpu.cache_clear()
    with emulated_libraries():
        yield
    devices.can_predict_on_gpu.cache_clear()


def break_it(fault, cards, monkeypatch):
    def no_nvrtc(**_):
        raise OSError("libnvrtc.so.13: cannot open shared object file")

    def faults_the_card(*_, **__):
        monkeypatch.setattr(xgboost.Booster, "update", faults_the_card)
        raise RuntimeError("an illegal memory access was encountered")

    if fault == "an old card":
        cards[0].capability = 7, 0
    elif fault == "a full card":
        cards[0].free_bytes = 200 * MIB
    elif fault == "a card too full for the plan":
        monkeypatch.setattr(devices, "_LEAST_FREE_BYTES", 0)
        cards[0].free_bytes = 200 * MIB
    elif fault == "an old driver":
        pynvml.nvmlSystemGetCudaDriverVersion.side_effect = lambda: 12040
    elif fault == "a broken driver":
        pynvml.nvmlInit.side_effect = pynvml.NVMLError_LibRmVersionMismatch()
    elif fault == "xgboost-cpu":
        xgboost.build_info()["USE_CUDA"] = False
    elif fault == "no CuPy":
        monkeypatch.setattr(devices, "find_spec", lambda _: None)
    elif fault == "CuPy 13":
        monkeypatch.setattr(cupy, "__version__", "13.6.0")
    elif fault == "a failed self-check":
        monkeypatch.setattr(cpu, "sum_by_index", lambda *given: np.bincount(*given) * 1.01)
    else:
        monkeypatch.setattr(cupy, "RawModule", no_nvrtc if "CuPy" in fault else faults_the_card)


def warned(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return work(), [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("fault", "device", "words"),
    [
        ("an old card", "cpu", ["compute capability 7.0", "pip install xgboost-cu12"]),
        ("a full card", "cpu", ["only 200.00 MiB free", "nvidia-smi"]),
        ("a card too full for the plan", "cpu", ["does not fit", "200.00 MiB"]),
        ("an old driver", "cpu", ["needs CUDA 13", "pip install xgboost-cu12"]),
        ("a broken driver", "cpu", ["version mismatch", "nvidia-smi"]),
        ("xgboost-cpu", "cpu", ["CPU-only build"]),
        ("a kernel that faults", "cpu", ["XGBoost cannot train", "nvidia-smi"]),
        ("no CuPy", "cuda", ["CuPy is missing", "pip install --upgrade 'cupy-cuda13x[ctk]'"]),
        ("a broken CuPy", "cuda", ["libnvrtc", "pip install --upgrade 'cupy-cuda13x[ctk]'"]),
        ("CuPy 13", "cuda", ["version 13.6.0", "pip install"]),
        ("a failed self-check", "cuda", ["other sums by category than the host"]),
    ],
)
def test_a_fit_takes_the_next_thing_that_works(cards, monkeypatch, fault, device, words):
    break_it(fault, cards, monkeypatch)
    if fault != "no CuPy":
        with pytest.raises((RuntimeError, MemoryError)) as error:
            classifier(device="cuda").fit(X, Y)
        assert words[0] in str(error.value)
    model, [warning] = warned(lambda: classifier(strategy="shared", refit=True).fit(X, Y))
    assert all(word in warning for word in words)
    assert model.device_ == device
    assert "probabilities" in model.memory_plan_.host_buffers
    assert model.set_params(device="cpu").score(X, Y) > 0.7


def test_the_card_is_tried_before_any_row_is_read(cards, monkeypatch):
    break_it("a failed self-check", cards, monkeypatch)
    monkeypatch.setattr(Partition, "batches", lambda *_, **__: pytest.fail("It read rows."))
    with pytest.raises(RuntimeError, match="`device='cuda'` is not possible"):
        classifier(device="cuda").fit(X, Y)


@pytest.mark.parametrize("fault", ["a failed self-check", "a broken CuPy", "a full card"])
def test_a_model_predicts_on_the_cpu_if_the_card_fails(cards, monkeypatch, fault, strategy):
    model = classifier(strategy=strategy, device="cpu").fit(X, Y)
    expected = model.predict_proba(X)
    break_it(fault, cards, monkeypatch)
    model.set_params(device="cuda")
    (_, second), [warning] = warned(lambda: (model.predict(X), model.predict_proba(X)))
    assert warning.startswith("Predicting on the CPU")
    np.testing.assert_array_equal(second, expected)


def rows_of(*counts):
    partitions = tuple(Partition("part", None, None, "anywhere", count) for count in counts)
    return [Source("rows", ("a", "b", "label"), partitions)]


@pytest.mark.parametrize(
    ("counts", "n_workers", "full", "expected"),
    [
        ([100_000], None, [], "local"),
        ([None], None, [], "local"),
        ([100_000], 2, [], "dask"),
        ([600_000, 600_000], None, [], "dask"),
        ([None] * 20, None, [], "dask"),
        ([10**7], 1, [], "local"),
        ([10**7], None, [1, 2, 3], "local"),
        ([10**7], None, [0, 1, 2], "dask"),
        ([10**7], None, [0, 1, 2, 3], "local"),
    ],
)
def test_several_cards_are_for_large_jobs(cards, counts, n_workers, full, expected):
    for index in full:
        cards[index].free_bytes = 0
    request = Request("auto", n_workers, sources=rows_of(*counts))
    assert choice.choose_backend("auto", None, request)[0].name == expected


def test_a_small_fit_takes_one_of_four_cards(monkeypatch):
    monkeypatch.setattr(DaskBackend, "connect", lambda *_: pytest.fail("It starts a cluster."))
    model, said = warned(lambda: classifier().fit(X, Y))
    assert (model.backend_, model.device_, said) == ("local", "cuda", [])


def test_a_large_fit_goes_on_without_dask_cuda(monkeypatch, tmp_path):
    (tmp_path / "dask_cuda.py").write_text("import cuda.bindings_that_are_missing")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "dask_cuda", raising=False)
    monkeypatch.setattr("sklearn_xgbgpu._backends.ray.find_spec", lambda _: None)
    monkeypatch.setattr(choice, "_CELLS_WORTH_TWO_GPUS", 1)
    model, [warning] = warned(lambda: classifier().fit(X, Y))
    assert (model.backend_, model.device_) == ("local", "cuda")
    assert "No module named" in warning and "pip install 'dask-cuda[cu13]'" in warning
    with pytest.raises(RuntimeError, match="(?s)needs a cluster.*dask-cuda.*`ray` extra"):
        classifier(device="cuda", n_workers=4).fit(X, Y)

    monkeypatch.setattr(RayBackend, "connect", lambda *_: nullcontext())
    with (
        pytest.warns(UserWarning, match="(?s)Using Ray.*dask-cuda"),
        connected("auto", Request("auto", sources=rows_of(1))) as connection,
    ):
        assert connection.backend.name == "ray"


def test_a_large_fit_starts_a_cluster_that_dask_cuda_accepts(monkeypatch):
    dask_cuda = pytest.importorskip("dask_cuda", exc_type=ModuleNotFoundError)
    from distributed import LocalCluster

    named = {
        *inspect.signature(dask_cuda.LocalCUDACluster).parameters,
        *inspect.signature(LocalCluster).parameters,
    }
    given = SimpleNamespace()

    def start(**arguments):
        vars(given).update(arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(dask_cuda, "LocalCUDACluster", start)
    with pytest.raises(KeyboardInterrupt):
        classifier().fit(np.zeros((10**6, 2), np.float32), np.arange(10**6) % 2)
    assert vars(given).keys() <= named
    assert (given.n_workers, given.host) == (4, "127.0.0.1")
