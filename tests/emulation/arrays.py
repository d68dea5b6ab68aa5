"""A strict stand-in for CuPy's arrays. It refuses host arrays and downloads that are not asked for.

It has only what the package uses, so a new call fails until someone has looked it up in CuPy.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .pool import allocator, device, pool


@dataclass
class Traffic:
    """The bytes of each transfer, and each time that the host waits for the card."""

    uploads: list[int] = field(default_factory=list)
    downloads: list[int] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)

    def taken(self):
        """All so far. The count starts again."""
        so_far = Traffic(self.uploads, self.downloads, self.waits)
        self.__init__()
        return so_far


traffic = Traffic()
# CuPy has to wait in these, to size the result or within Thrust.
_WAITING = {"argsort", "bincount", "flatnonzero"}


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A host array is mixed with device arrays.")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.cells if isinstance(value, DeviceArray) else value


def on_device(function, *arguments, **options):
    if function.__name__ in _WAITING:
        traffic.waits.append(function.__name__)
    options = {name: _unwrapped(value) for name, value in options.items()}
    return DeviceArray(function(*_unwrapped(arguments), **options))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, cells):
        self.cells = np.asarray(cells)
        self.shape, self.size, self.dtype = self.cells.shape, self.cells.size, self.cells.dtype
        device.check()
        allocator.check()
        base = self.cells.base
        pool.malloc(base if isinstance(base, np.ndarray) else self.cells)

    def get(self):
        traffic.downloads.append(self.cells.nbytes)
        traffic.waits.append("get")
        return self.cells.copy()

    def __getattr__(self, name):
        if name not in ("argmax", "astype", "clip", "max", "reshape", "sum", "view"):
            raise AttributeError(f"The stand-in for CuPy has no {name}.")
        return partial(on_device, getattr(self.cells, name))

    def argsort(self):
        return on_device(self.cells.argsort, kind="stable")

    def fill(self, value):
        self.cells.fill(value)

    def __len__(self):
        return len(self.cells)

    def __getitem__(self, index):
        return DeviceArray(self.cells[_unwrapped(index)])

    def __setitem__(self, index, value):
        self.cells[_unwrapped(index)] = _unwrapped(value)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        assert method == "__call__"
        return on_device(ufunc, *inputs, out=out)

    def __array_function__(self, function, types, arguments, options):
        if function is not np.concatenate:
            return NotImplemented
        return on_device(function, *arguments, **options)

    def _refuse(self, *_, **__):
        raise TypeError("A device array is downloaded without `get`.")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __iter__ = _refuse


def asarray(a, dtype=None, order=None):
    if isinstance(a, DeviceArray):
        return DeviceArray(np.asarray(a.cells, dtype, order))
    uploaded = np.array(a, dtype, order=order)
    traffic.uploads.append(uploaded.nbytes)
    return DeviceArray(uploaded)


def empty(shape, dtype=float):
    """Full of NaN or huge numbers, so that a read of what was never written shows."""
    poison = np.nan if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    return DeviceArray(np.full(shape, poison, dtype))


def bincount(x, minlength=0):
    """Takes no weights, which CuPy adds with float atomics."""
    return on_device(np.bincount, x, minlength=minlength)


_AS_IN_NUMPY = (
    *("arange", "ascontiguousarray", "concatenate", "exp", "flatnonzero", "log", "maximum"),
    *("minimum", "ones", "searchsorted", "stack", "zeros"),
)
FUNCTIONS = {name: partial(on_device, getattr(np, name)) for name in _AS_IN_NUMPY}
FUNCTIONS |= {"array": asarray, "asarray": asarray, "bincount": bincount, "empty": empty}
