"""The processor and memory that this process may really use."""

import ctypes
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import joblib
import psutil
import pyarrow as pa

from sklearn_xgbgpu_connectors import ulimits

# Returning freed memory takes milliseconds, which a fit on fewer rows would notice.
ROWS_WORTH_A_TRIM = 2**16
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_process = cache(psutil.Process)


def usable_threads() -> int:
    """Count the cores, honouring CPU affinity and container quotas."""
    return int(joblib.cpu_count())


def free_memory() -> int:
    under_limits = *_cgroup_room(), *ulimits.memory_room().values()
    return max(0, min(psutil.virtual_memory().available, *under_limits, 2**62))


def resident_memory() -> int:
    return int(_process(os.getpid()).memory_info().rss)


def return_freed_memory() -> None:
    """Release the pages that allocators keep, which count against the process's limits."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)


def _cgroup_room(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Iterator[int]:
    """Yield the room under each limit from this control group up to the root, v2 or v1."""
    if not membership.exists():
        return
    groups = dict(line.split(":", 2)[1:] for line in membership.read_text().splitlines())
    for controller, limit_file, usage_file, reclaimable in _CGROUP_FILES:
        own = Path(groups.get(controller, "/").lstrip("/"))
        for folder in (root / controller / group for group in (own, *own.parents)):
            if not (folder / limit_file).exists():
                continue
            limit = (folder / limit_file).read_text().strip()
            if limit != "max":
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                used = int((folder / usage_file).read_text()) - int(stat.get(reclaimable, 0))
                yield int(limit) - used
