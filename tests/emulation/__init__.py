"""A stand-in for a GPU. Our CUDA source runs on the CPU, and XGBoost's CPU code plays its GPU code.

It shows that the kernels and the code around them are right. It cannot show their speed, races
between blocks, or CuPy's and XGBoost's own behaviour on a card beyond what pool.py copies.
"""

import os
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace
from unittest.mock import patch

import xgboost

from sklearn_xgbgpu._data import matrix
from sklearn_xgbgpu._planning import devices

from .arrays import FUNCTIONS, DeviceArray
from .pool import allocator, device, pool
from .raw_module import RawModule

cupy = module_from_spec(ModuleSpec("cupy", None))
vars(cupy).update(
    FUNCTIONS,
    __version__="14.0.0",
    RawModule=RawModule,
    cuda=SimpleNamespace(Device=device, using_allocator=allocator),
    get_default_memory_pool=lambda: pool,
)


def _within_the_card(function, *arguments, **options):
    """XGBoost reads device arrays where they lie, so this is no download."""
    given = [*arguments, *options.values()]
    on_card = [isinstance(value, DeviceArray) for value in given]
    given = [v.cells if isinstance(v, DeviceArray) else v for v in given]
    named = dict(zip(options, given[len(arguments) :], strict=True))
    result = function(*given[: len(arguments)], **named)
    return DeviceArray(result) if any(on_card) and result is not None else result


def _xgboost_on_the_cpu(stack):
    def wrap(owner, name, wrapper):
        original = getattr(owner, name)
        stack.enter_context(patch.object(owner, name, lambda *a, **k: wrapper(original, *a, **k)))

    def set_up(original, booster, params=None, *others, **options):
        params = {params: others[0]} if isinstance(params, str) else dict(params or {})
        if "device" in params:
            params["device"] = "cpu"
        original(booster, params, *others, **options)

    def next_block(original, blocks, input_data):
        return original(blocks, partial(_within_the_card, input_data))

    wrap(xgboost.Booster, "__init__", set_up)
    wrap(xgboost.Booster, "set_param", set_up)
    wrap(xgboost.QuantileDMatrix, "__init__", _within_the_card)
    wrap(xgboost.Booster, "boost", _within_the_card)
    wrap(xgboost.Booster, "inplace_predict", _within_the_card)
    wrap(matrix._Blocks, "next", next_block)


@contextmanager
def emulated_libraries():
    """CuPy and XGBoost work meanwhile, on whatever card NVML shows."""
    with ExitStack() as stack:
        real = sys.modules.get("cupy")
        sys.modules["cupy"] = cupy
        stack.callback(lambda: sys.modules.update(cupy=real) if real else sys.modules.pop("cupy"))
        _xgboost_on_the_cpu(stack)
        stack.enter_context(patch.object(devices, "require_cuda", lambda _: None))
        yield


@contextmanager
def emulated_gpu():
    """This process has a GPU of its own meanwhile."""
    fakes = {
        "visible_gpus": lambda: [devices.Gpu(f"GPU-{os.getpid()}", "Emulated", 2**34)],
        "why_no_cuda": lambda gpu=None: None,
        "can_predict_on_gpu": lambda: True,
        "gpu_meter": lambda _: nullcontext(lambda: (1, 0)),
    }
    with emulated_libraries(), patch.multiple(devices, **fakes):
        yield


def shorten_linear_start(monkeypatch):
    """Fewer and larger steps on either device, since the stand-in is slow at each."""
    monkeypatch.setattr("sklearn_xgbgpu._linear.training.epochs_for", lambda *_: 2)
    monkeypatch.setattr("sklearn_xgbgpu._linear.folds._FEWEST_STEPS", 16)
