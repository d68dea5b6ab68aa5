"""Naming the `ulimit` behind an error. The libraries that run into one say only what failed."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_NO_FILE = "Too many open files"
_NO_THREAD = "can't start new thread|launch worker thread|Resource temporarily unavailable"
_NO_MEMORY = "MemoryError|bad_m?alloc|Cannot allocate memory|failed to map segment"


def memory_room() -> dict[str, int]:
    """The bytes that are left under each limit that is set, by its description."""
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
    """Empty unless a limit leaves less than the machine has free."""
    free = psutil.virtual_memory().available
    tight = [limit for limit, room in memory_room().items() if room < free]
    return " ".join([*tight, "Raise that limit."]) if tight else ""


def _cause(text: str) -> str:
    if re.search(_NO_MEMORY, text):
        return memory_cause()
    if sys.platform == "win32":
        return ""
    import resource

    def shown(kind: int) -> str:
        limit = resource.getrlimit(kind)[0]
        return "unlimited" if limit == resource.RLIM_INFINITY else f"{limit:,}"

    if re.search(_NO_FILE, text):
        return (
            "The process has run out of open files: `ulimit -n` is "
            f"{shown(resource.RLIMIT_NOFILE)}. Raise that limit, or lower `n_jobs`."
        )
    if re.search(_NO_THREAD, text):
        # A thread's stack takes address space, so either limit gives the same error.
        return (
            "The system allows no more threads or processes: `ulimit -u` is "
            f"{shown(resource.RLIMIT_NPROC)}, and a container may limit them too. "
            f"{' '.join([*memory_room(), ''])}Raise the limit, or lower `n_jobs`."
        )
    return ""


@contextmanager
def explaining_ulimits() -> Iterator[None]:
    """Also a decorator. Other errors pass as they are."""
    try:
        yield
    except Exception as error:
        said = str(error)
        text = f"{type(error).__name__} {said} {error.__cause__!r}"
        if "`ulimit" in said or not (cause := _cause(text)):
            raise
        kinds = MemoryError, RuntimeError, OSError
        other = MemoryError if re.search(_NO_MEMORY, text) else OSError
        kind = next((kind for kind in kinds if isinstance(error, kind)), other)
        raise kind(said + "\n" + cause) from error
