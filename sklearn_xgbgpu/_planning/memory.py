"""Whether a job fits, and what to do if it does not."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from sklearn_xgbgpu_connectors.errors import ArgumentError, MemoryPlanError

from . import devices, host, layouts, parameters
from .buffers import Layout, Shape, bytes_per_round, disk_bytes, worker_buffers
from .relevance import Relevance
from .sizes import format_size, parse_size

_GIB = 2**30
# With what is left once the driver has taken its part.
_CARDS = (
    ("T4 (16 GB)", 14.5 * _GIB),
    ("L4 or A10G (24 GB)", 22 * _GIB),
    ("A100 (40 GB)", 39 * _GIB),
    ("L40S (48 GB)", 44 * _GIB),
    ("A100 or H100 (80 GB)", 79 * _GIB),
    ("H200 (141 GB)", 139 * _GIB),
)
_MOST_WORKERS = 4096
# Below this many rows x (features + classes) a worker, a GPU mostly waits for kernel launches.
_CELLS_WORTH_A_GPU = 5e7
# How many rounds to plan for when early stopping makes the real number unknown.
TYPICAL_ROUNDS = 200


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """What one worker needs, on top of the process and any data that it already holds.

    `plan_memory` returns one, and a fitted model has one as `memory_plan_`. Print it for a table.

    Parameters
    ----------
    strategy : {"per_class", "shared"}
        The strategy that was planned for.
    device : {"cpu", "cuda"}
        The device that trains.
    n_workers : int
        The number of workers that share the rows.
    buffers : dict of str to int
        Bytes by buffer on the device that trains: GPU memory for "cuda", RAM for "cpu".
    host_buffers : dict of str to int
        Bytes by buffer in RAM. For "cpu" these are `buffers`.
    memory_per_worker : float or None
        The bytes that `buffers` were held against.
    min_workers : int or None
        The fewest workers of that size that fit. None if no number does, or it is unknown.
    smallest_card : str or None
        The smallest common GPU that holds one worker's share.
    bytes_per_round : int
        What each worker puts into all-reduces in a round, when there are several.
    wants_gpu : bool
        Whether a worker's share is large enough to keep a GPU busy.
    notes : list of str
        Buffers that were moved or shrunk to make the job fit.
    working_rows : int or None
        The size of the working set of all workers together. None if training starts with all rows.
    disk_bytes_per_worker : int
        What each worker writes to temporary files.
    """

    strategy: str
    device: str
    n_workers: int
    buffers: dict[str, int]
    host_buffers: dict[str, int]
    memory_per_worker: float | None
    min_workers: int | None
    smallest_card: str | None
    bytes_per_round: int
    wants_gpu: bool
    notes: list[str]
    working_rows: int | None = None
    disk_bytes_per_worker: int = 0

    @property
    def bytes_per_worker(self) -> int:
        """The sum of `buffers`."""
        return sum(self.buffers.values())

    @property
    def host_bytes_per_worker(self) -> int:
        """The sum of `host_buffers`."""
        return sum(self.host_buffers.values())

    @property
    def fits(self) -> bool | None:
        """Whether `buffers` fit in `memory_per_worker`. None if that is unknown."""
        if self.memory_per_worker is None:
            return None
        return self.bytes_per_worker <= self.memory_per_worker

    def __repr__(self) -> str:
        lines = [f"Memory plan: {self.strategy} on {self.n_workers} {self.device} worker(s)"]
        sections = {"GPU memory": self.buffers} if self.device == "cuda" else {}
        for title, buffers in (sections | {"RAM": self.host_buffers}).items():
            lines.append(f"{title + ' per worker':<24}{format_size(sum(buffers.values())):>12}")
            by_size = sorted(buffers.items(), key=lambda item: -item[1])
            lines += [f"  {name:<22}{format_size(size):>12}" for name, size in by_size]
        if self.disk_bytes_per_worker:
            lines.append(f"{'Disk per worker':<24}{format_size(self.disk_bytes_per_worker):>12}")
        if self.working_rows:
            lines.append(f"A working set of {self.working_rows:,} rows is redrawn from all rows.")
        lines += [*self.notes, self._verdict()]
        lines.append(f"Smallest common card: {self.smallest_card or 'none; add workers'}.")
        lines.append(f"Traffic between workers: {format_size(self.bytes_per_round)} a round each.")
        lines.append("A GPU should pay off." if self.wants_gpu else "Too small to keep a GPU busy.")
        return "\n".join(lines)

    def _verdict(self) -> str:
        if self.memory_per_worker is None:
            return "Pass `memory_per_worker` for a verdict."
        if self.fits:
            return f"It fits in {format_size(self.memory_per_worker)}."
        deficit = format_size(self.bytes_per_worker - self.memory_per_worker)
        workers = (
            f"{self.min_workers} workers of that size would fit"
            if self.min_workers
            else "No number of such workers would fit"
        )
        return (
            f"It does not fit in {format_size(self.memory_per_worker)}: {deficit} short. {workers}."
        )


def plan_memory(
    *,
    n_rows: int,
    n_features: int,
    n_classes: int,
    max_bin: int | None = None,
    max_depth: int | None = None,
    n_rounds: int = TYPICAL_ROUNDS,
    n_val_rows: int = 0,
    strategy: str = "auto",
    device: str = "auto",
    n_workers: int = 1,
    memory_per_worker: float | str | None = None,
) -> MemoryPlan:
    """Say whether a job fits in memory, before any data is read.

    Parameters
    ----------
    n_rows : int
        Training rows of all workers together.
    n_features : int
        The number of feature columns. The plan takes them for equally informative. If a few of
        many decide the class, "shared" grows larger trees than planned.
    n_classes : int
        The number of classes.
    max_bin, max_depth : int, optional
        As for `XGBGPUClassifier`, with the same defaults.
    n_rounds : int, default=200
        The boosting rounds to plan for.
    n_val_rows : int, default=0
        Validation rows of all workers together.
    strategy : {"auto", "per_class", "shared"}, default="auto"
        As for `XGBGPUClassifier`.
    device : {"auto", "cpu", "cuda"}, default="auto"
        "auto" plans for a GPU if this machine has one. "cuda" needs none here.
    n_workers : int, default=1
        The number of workers that share the rows.
    memory_per_worker : int or str, optional
        Free bytes, or text such as "22GiB": of one GPU for "cuda", of RAM for "cpu". By default,
        what is free on this machine.

    Returns
    -------
    MemoryPlan
        One worker's buffers, and the verdict.

    Examples
    --------
    >>> from sklearn_xgbgpu import plan_memory
    >>> job = dict(n_rows=5_500_000, n_features=38, n_classes=420, device="cuda")
    >>> plan_memory(**job, memory_per_worker="22GiB").fits
    True
    >>> plan_memory(**job, memory_per_worker="22GiB", strategy="per_class").fits
    False
    """
    return plan_job(locals())


def plan_job(arguments: Mapping[str, Any], relevance: Relevance | None = None) -> MemoryPlan:
    """`arguments` are those of `plan_memory`. A caller that has the rows can screen them."""
    counts = {**(plan_memory.__kwdefaults__ or {}), **arguments}
    strategy, device, memory = map(counts.pop, ("strategy", "device", "memory_per_worker"))
    given = {name: counts.pop(name) for name in ("max_bin", "max_depth")}
    given = {name: value for name, value in given.items() if value is not None}
    for name, count in (counts | given).items():
        least = {"n_val_rows": 0, "n_classes": 2, "max_bin": 2}.get(name, 1)
        is_whole = isinstance(count, Integral) or (isinstance(count, float) and count.is_integer())
        if not is_whole or not count >= least:
            raise ArgumentError(f"`{name}` must be a whole number from {least} up, not {count!r}.")
    if strategy not in ("auto", "per_class", "shared"):
        raise ArgumentError(f"strategy must be 'auto', 'per_class' or 'shared', not {strategy!r}.")
    if device not in ("auto", "cpu", "cuda"):
        raise ArgumentError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.")

    gpus = [] if device == "cpu" else devices.visible_gpus()
    device = "cuda" if gpus or device == "cuda" else "cpu"
    free: float | None = gpus[0].free_bytes if gpus else None
    if memory is not None:
        free = parse_size(memory, "memory_per_worker")
    elif device == "cpu":
        free = host.free_memory()
    n_rows, n_features, n_classes = (int(counts[n]) for n in ("n_rows", "n_features", "n_classes"))
    strategy = parameters.choose_strategy(strategy, n_classes, given)
    relevance = relevance or Relevance.assumed(n_features)
    params = parameters.resolve(strategy, given, n_rows, relevance, n_classes, device)
    shape = Shape(
        n_rows,
        int(counts["n_val_rows"]),
        n_features,
        n_classes,
        int(counts["n_rounds"]),
        strategy,
        device,
        params["max_bin"],
        parameters.most_leaves(params, n_rows),
        total_bins=int(n_features * min(params["max_bin"], n_rows)),
        working_sizes=parameters.working_set_sizes(params, n_rows, n_classes, is_sparse=False),
    )
    return _in_memory(shape, int(counts["n_workers"]), free)


def _needed(shape: Shape, layout: Layout, n_workers: int) -> int:
    on_host, on_gpu = worker_buffers(shape, layout, n_workers)
    return sum((on_gpu or on_host).values())


def _in_memory(shape: Shape, n_workers: int, free: float | None) -> MemoryPlan:
    resident, room = layouts.in_memory(shape, has_cupy=True), math.inf if free is None else free
    fitting = (
        each
        for each in resident
        if _needed(shape, each, n_workers) <= room * layouts.share_to_fill(shape, each)
    )
    return _plan(shape, next(fitting, resident[-1]), n_workers, free, resident[-1])


def _plan(
    shape: Shape, layout: Layout, n_workers: int, free: float | None, leanest: Layout
) -> MemoryPlan:
    min_workers = None
    if free is not None:
        counts = range(1, _MOST_WORKERS + 1)
        # One worker has no communication buffers, so it may fit where two do not.
        first = (
            0
            if _needed(shape, leanest, 1) <= free
            else bisect.bisect_left(
                counts, True, key=lambda count: _needed(shape, leanest, count) <= free
            )
        )
        min_workers = counts[first] if first < len(counts) else None
    best_size, size = next(iter(shape.working_sizes), None), layout.working_rows
    wholly = Layout(quantise_on_gpu=True, kernels_on_gpu=True, working_rows=best_size)
    on_card = _needed(replace(shape, device="cuda"), wholly, n_workers)
    on_host, on_gpu = worker_buffers(shape, layout, n_workers)
    notes = {
        "The leaf step runs on the host.": (
            shape.device == "cuda" and shape.strategy == "shared" and not layout.kernels_on_gpu
        ),
        f"The working set is cut from {best_size or 0:,} rows, which may cost recall.": (
            size != best_size
        ),
        "The probabilities spill to a temporary file.": layout.probabilities_on_disk,
        "The validation margins spill to a temporary file.": layout.validation_on_disk,
        "The quantised matrix is in external memory.": layout.matrix_on_disk,
    }
    return MemoryPlan(
        shape.strategy,
        shape.device,
        n_workers,
        on_gpu or on_host,
        on_host,
        free,
        min_workers,
        next((name for name, room in _CARDS if on_card <= room), None),
        bytes_per_round(shape),
        shape.n_rows / n_workers * (shape.n_features + shape.n_classes) >= _CELLS_WORTH_A_GPU,
        [note for note, applies in notes.items() if applies],
        size if size and size < shape.n_rows else None,
        disk_bytes(shape, layout, n_workers),
    )


def plan_fit(
    shape: Shape,
    n_workers: int,
    host_free: float,
    gpu_free: float,
    has_cupy: bool,
    is_unified: bool = False,
) -> tuple[MemoryPlan, Layout]:
    """The fastest layout that fits both memories. Raises MemoryError if none does.

    With `is_unified`, what is on the GPU takes the host's memory too.
    """
    resident = layouts.in_memory(shape, has_cupy)
    leanest = resident[-1]
    free = gpu_free if shape.device == "cuda" else host_free
    for layout in resident + layouts.on_disk(shape, leanest):
        on_host, on_gpu = (sum(each.values()) for each in worker_buffers(shape, layout, n_workers))
        share = layouts.share_to_fill(shape, layout)
        if on_host + is_unified * on_gpu <= share * host_free and on_gpu <= share * gpu_free:
            return _plan(shape, layout, n_workers, free, leanest), layout

    plan = _plan(shape, leanest, n_workers, free, leanest)
    problem = repr(plan)
    if plan.fits:
        in_ram = plan.host_bytes_per_worker + is_unified * plan.bytes_per_worker
        short = format_size(in_ram - host_free)
        problem += f"\nBut the host has {format_size(host_free)} of RAM a worker: {short} short."
    fixes = "add workers; lower `max_bin`, `max_depth` or `n_estimators`; "
    if shape.strategy == "per_class":
        fixes = f"use `strategy='shared'`; {fixes}"
    fixes += "train on fewer rows. To try all the same, pass "
    fixes += "`memory_limit=float('inf')`"
    raise MemoryPlanError(f"The fit does not fit in memory.\n{problem}\nRemedies: " + fixes + ".")
