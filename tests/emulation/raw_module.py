"""`cupy.RawModule` on the CPU: g++ compiles the source, and a launch checks its arguments."""

import ctypes
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from .arrays import DeviceArray
from .pool import device

_TYPES = {"int": np.int32, "long long": np.int64, "float": np.float32, "double": np.float64}
_TYPES |= {"unsigned short": np.uint16, "short": np.int16}
_KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(([^)]*)\)')
_PARAMETER = re.compile(rf"(?:const )?({'|'.join(_TYPES)})(\*?)(?: __restrict__)? (\w+)")
_LAUNCHER = """
extern "C" bool launch_{name}(int blocks_, int threads_, int seed_, {parameters}) {{
    return emulation::launch(blocks_, threads_, seed_, [=] {{ {name}({names}); }});
}}
"""
# Each launch runs its threads in another order.
_seeds = itertools.count()


def kernels_in(code):
    """Each kernel's parameters, as they are written."""
    return dict(_KERNEL.findall(code))


@cache
def _compiled(code):
    if not shutil.which("g++"):
        pytest.skip("The stand-in for a GPU needs g++.")
    for name, parameters in kernels_in(code).items():
        names = ", ".join(parameter[-1] for parameter in _PARAMETER.findall(parameters))
        code += _LAUNCHER.format(name=name, parameters=parameters, names=names)
    header = Path(__file__).with_name("cuda_on_cpu.h")
    # A fortified longjmp refuses to switch stacks, and libc has an `advance` of its own.
    flags = "-std=c++17 -O2 -shared -fPIC -U_FORTIFY_SOURCE -fno-strict-aliasing -Wl,-Bsymbolic"
    flags += " " + os.environ.get("EMULATION_FLAGS", "")
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *flags.split(), "-include", header, "-xc++", "-", "-o", f"{folder}/so"]
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.PyDLL(f"{folder}/so")  # it keeps the GIL, so launches take turns


class RawModule:
    def __init__(self, *, code, options=()):
        self._library = _compiled(code)
        self._parameters = {k: _PARAMETER.findall(text) for k, text in kernels_in(code).items()}

    def get_function(self, name):
        return partial(self._launch, name)

    def _launch(self, name, grid, block, arguments):
        device.check()
        (n_blocks,), (n_threads,) = grid, block
        assert 0 < n_blocks < 2**31 and n_threads in range(32, 1025, 32)
        pairs = zip(arguments, self._parameters[name], strict=True)
        given = [_checked(argument, *parameter) for argument, parameter in pairs]
        launch = self._library[f"launch_{name}"]
        launch.restype = ctypes.c_bool
        if not launch(n_blocks, n_threads, next(_seeds), *given):
            raise RuntimeError(f"Threads of {name} wait where others never arrive.")


def _checked(argument, kind, is_pointer, name):
    """CuPy checks none of this, and the kernel would read garbage."""
    if not is_pointer:
        if type(argument) is not _TYPES[kind]:
            raise TypeError(f"`{name}` must be {kind}, not {type(argument)}.")
        return np.ctypeslib.as_ctypes_type(_TYPES[kind])(argument)
    if argument is None:
        return None
    is_right = isinstance(argument, DeviceArray) and argument.dtype == _TYPES[kind]
    if not is_right or not argument.cells.flags.c_contiguous:
        raise TypeError(f"`{name}` must be a contiguous device array of {kind}.")
    return ctypes.c_void_p(argument.cells.ctypes.data)
