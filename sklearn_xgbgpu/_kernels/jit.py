"""The decorator of every Numba kernel, and where compiled kernels are kept."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from numba import config, njit
from numba.core import caching

# The names of the kernels that this process compiled, and found no folder for.
not_kept: list[str] = []


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function at its first call, and keep it on disk if there is a folder for that."""
    compiled = njit(function, nogil=True, error_model="numpy", **options)
    compiled._cache = _Caches(function)
    return compiled


# Reassociation lets sums vectorise. The flags that assume away NaN stay off: NaN is "missing".
reordering_kernel = partial(kernel, fastmath={"reassoc", "contract"})


class _Caches(caching.NullCache):
    """Numba's own cache passes over a folder that it cannot write, as in a finished image."""

    def __init__(self, function: Callable[..., Any]) -> None:
        places = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        places = [caching.UserProvidedCacheLocator] if config.CACHE_DIR else places
        self._name = function.__name__
        self._caches = [_cache_in(place)(function) for place in places]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for each in self._caches:
            with suppress(OSError):
                if (found := each.load_overload(signature, context)) is not None:
                    return found
        _say_once()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        for each in self._caches:
            with suppress(OSError):
                each.save_overload(signature, result)
                return
        not_kept.append(self._name)


@cache
def _cache_in(place: Any) -> Any:
    """Make a class of cache that takes this place without trying to write there."""

    class Locator(place):
        @classmethod
        def from_function(cls, function: Any, file: str) -> "Locator":
            (locator := cls(function, file)).stamp = _stamp(inspect.getmodule(function))
            return locator

        def get_source_stamp(self) -> Any:
            return self.stamp

    impl = type("Impl", (caching.CompileResultCacheImpl,), {"_locator_classes": [Locator]})
    return type("Cache", (caching.FunctionCache,), {"_impl_class": impl})


@cache
def _stamp(module: Any) -> bytes:
    """Hash a module with the siblings that it imports from, since a kernel holds what it calls."""
    homes = {str(getattr(each, "__module__", "")) for each in vars(module).values()}
    names = {module.__name__, *(home for home in homes if home.startswith(module.__package__))}
    sources = (inspect.getsource(sys.modules[name]) for name in sorted(names - {__name__}))
    return hashlib.sha256("".join(sources).encode()).digest()


@cache
def _say_once() -> None:
    logging.getLogger("sklearn_xgbgpu").warning(
        "sklearn_xgbgpu is compiling its kernels, which takes some seconds. `xgbgpu compile` does "
        "that ahead of time, as when an image is built."
    )
