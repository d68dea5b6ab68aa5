"""Naming the `ulimit` behind an error. The libraries that run into one say only what failed."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from .urls import like

_NO_MEMORY = "MemoryError|bad_m?alloc|Cannot allocate memory|failed to map segment"
_NO_THREAD = "new thread|worker thread|Resource temporarily unavailable"


def memory_room() -> dict[str, int]:
    """Give the bytes that are left under each limit that is set, by its description."""
    if sys.platform != "linux":
        return {}
    process = psutil.Process()
    used = process.memory_info()
    limits = (
        ("address space", "-v", process.rlimit(psutil.RLIMIT_AS)[0], used.vms),
        ("data", "-d", process.rlimit(psutil.RLIMIT_DATA)[0], used.data),
    )
    return {
        f"`ulimit {flag}` limits the process's {what} to {limit / 2**20:,.0f} MiB, of which "
        f"{in_use / 2**20:,.0f} MiB are in use.": limit - in_use
        for what, flag, limit, in_use in limits
        if limit != psutil.RLIM_INFINITY
    }


def memory_cause() -> str:
    """Describe the limits that leave less than the machine has free, if any do."""
    free = psutil.virtual_memory().available
    tight = [limit for limit, room in memory_room().items() if room < free]
    return " ".join([*tight, "Raise that limit."]) if tight else ""


def _cause(text: str) -> str:
    if re.search(_NO_MEMORY, text) or sys.platform == "win32":
        return memory_cause()
    import resource

    if "Too many open files" in text:
        what, flag, kind, others = "open files", "-n", resource.RLIMIT_NOFILE, []
    elif re.search(_NO_THREAD, text):
        # A thread's stack takes address space, so either limit gives the same error.
        others = ["A container may limit them too.", *memory_room()]
        what, flag, kind = "threads or processes", "-u", resource.RLIMIT_NPROC
    else:
        return ""
    limit = resource.getrlimit(kind)[0]
    shown = "unlimited" if limit == resource.RLIM_INFINITY else f"{limit:,}"
    cause = f"The system allows no more {what}: `ulimit {flag}` is {shown}."
    return " ".join([cause, *others, "Raise that limit, or lower `n_jobs`."])


@contextmanager
def explaining_ulimits() -> Iterator[None]:
    """Add the limit to an error that one caused. It is also a decorator."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError, ImportError, ValueError) as error:
        text = f"{error!r} {error} {error.__cause__!r}"
        if "`ulimit" in text or not (cause := _cause(text)):
            raise
        raise like(
            MemoryError() if re.search(_NO_MEMORY, text) else error, f"{error}\n{cause}"
        ) from error
