"""The decorator of every Numba kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function at its first call, and keep it on disk if there is a folder for that."""
    compiled = partial(njit, function, nogil=True, error_model="numpy", **options)
    try:
        return compiled(cache=True)
    except RuntimeError:  # a read-only install with no home: each process compiles for itself
        return compiled()


# Reassociation lets sums vectorise. The flags that assume away NaN stay off: NaN is "missing".
reordering_kernel = partial(kernel, fastmath={"reassoc", "contract"})
