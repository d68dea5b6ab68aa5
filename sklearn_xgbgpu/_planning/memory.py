"""Whether a job fits, and what to do if it does not."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from sklearn_xgbgpu_connectors.errors import ArgumentError, MemoryPlanError

from . import devices, host, parameters
from .buffers import Layout, Shape, linear_budget
from .layouts import Room, buffers_of
from .relevance import Relevance
from .remedies import remedies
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
# Below this many rows x (features + classes) a worker, a GPU mostly waits for kernel launches.
_CELLS_WORTH_A_GPU = 5e7
# How many rounds to plan for when early stopping makes the real number unknown.
TYPICAL_ROUNDS = 200


@dataclass(frozen=True, kw_only=True, repr=False)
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
        lines.append(f"Smallest common card: {self.smallest_card or 'none'}.")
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
    text_bytes: float = 0,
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
    text_bytes : float, default=0
        The mean length of a row's text, plus that of its vectors. These bring a linear start.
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


def plan_job(arguments: dict[str, Any], relevance: Relevance | None = None) -> MemoryPlan:
    """Plan for the `arguments` of `plan_memory`. A caller that has the rows can screen them."""
    job = _checked((plan_memory.__kwdefaults__ or {}) | arguments)
    gpus = [] if job["device"] == "cpu" else devices.visible_gpus()
    device = "cuda" if gpus or job["device"] == "cuda" else "cpu"
    if job["memory_per_worker"] is not None:
        free: float | None = parse_size(job["memory_per_worker"], "memory_per_worker")
    else:
        free = host.free_memory() if device == "cpu" else gpus[0].free_bytes if gpus else None
    room = Room(n_workers=job["n_workers"])
    if free is not None:
        room = replace(room, gpu=free) if device == "cuda" else replace(room, host=free)

    n_rows, n_classes, has_text = job["n_rows"], job["n_classes"], job["text_bytes"] > 0
    given = {name: job[name] for name in ("max_bin", "max_depth") if job[name] is not None}
    strategy = parameters.choose_strategy(job["strategy"], n_classes, given)
    relevance = relevance or Relevance.assumed(job["n_features"])
    problem = {"n_rows": n_rows, "n_classes": n_classes, "has_linear_start": has_text}
    spooled_row = 4 * (job["n_features"] + 1) + job["text_bytes"]
    shape = Shape(
        **{
            name: job[name]
            for name in ("n_rows", "n_val_rows", "n_features", "n_classes", "n_rounds")
        },
        strategy=strategy,
        device=device,
        params=parameters.resolve(strategy, given, **problem, relevance=relevance, device=device),
        n_values=np.full(job["n_features"], n_rows),
        spool_bytes=int((n_rows + job["n_val_rows"]) * spooled_row / room.n_workers),
    )
    if has_text:
        shape = _with_linear_start(shape, job["text_bytes"], linear_budget(room.host))
    layout = room.best_layout(shape, may_spill=False) or room.in_memory(shape)[-1]
    plan = _plan(shape, layout, room)
    return replace(plan, memory_per_worker=None, min_workers=None) if free is None else plan


def _checked(job: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `plan_memory`, with its counts as integers."""
    least = dict.fromkeys(("n_rows", "n_features", "n_rounds", "n_workers"), 1)
    least |= {"n_val_rows": 0, "n_classes": 2}
    least |= {name: n for name, n in (("max_bin", 2), ("max_depth", 1)) if job[name] is not None}
    for name, n in least.items():
        if not (isinstance(job[name], Real) and job[name] >= n and job[name] % 1 == 0):
            raise ArgumentError(f"`{name}` must be a whole number from {n} up, not {job[name]!r}.")
    if not (isinstance(length := job["text_bytes"], Real) and 0 <= float(length) < math.inf):
        raise ArgumentError(f"`text_bytes` must be a number from 0 up, not {length!r}.")
    for name, known in (("strategy", parameters.RECIPES), ("device", ("cpu", "cuda"))):
        if job[name] not in (choices := ("auto", *known)):
            raise ArgumentError(f"`{name}` must be one of {choices}, not {job[name]!r}.")
    return job | {name: int(job[name]) for name in least}


def _with_linear_start(shape: Shape, text_bytes: float, budget: int) -> Shape:
    """Estimate a linear start. The numbers are fitted to those of four real sets."""
    in_sample = min(shape.n_rows * text_bytes, budget / 2)  # a letter gives about two tokens
    n_tokens = min(3 * in_sample**0.7, budget / shape.n_classes)  # Heaps' law
    return replace(
        shape,
        linear_bytes=math.ceil(n_tokens * min(12 * shape.n_classes, 1000)),
        linear_peak=int(16 * in_sample + 2 * n_tokens * (shape.n_classes + 32) * shape.threads),
    )


def _plan(shape: Shape, layout: Layout, room: Room) -> MemoryPlan:
    buffers, is_on_gpu = buffers_of(shape, layout, room.n_workers), shape.device == "cuda"
    on_host, on_gpu = (
        {name: math.ceil(size) for name, size in each.items() if size}
        for each in (buffers.host, buffers.gpu)
    )
    best_size, size = room.in_memory(shape)[0].working_rows, layout.working_rows
    wholly = Layout(quantise_on_gpu=True, kernels_on_gpu=True, working_rows=best_size)
    on_card = sum(buffers_of(replace(shape, device="cuda"), wholly, room.n_workers).gpu.values())
    notes = {
        "The leaf step runs on the host.": is_on_gpu and "leaf step" in on_host,
        f"The working set is cut from {best_size or 0:,} rows, which may cost recall.": (
            size != best_size
        ),
        "The probabilities spill to a temporary file.": layout.probabilities_on_disk,
        "The validation margins spill to a temporary file.": layout.validation_on_disk,
        "The quantised matrix is in external memory.": layout.matrix_on_disk,
    }
    n_cells = shape.n_rows / room.n_workers * (shape.n_features + shape.n_classes)
    return MemoryPlan(
        strategy=shape.strategy,
        device=shape.device,
        n_workers=room.n_workers,
        buffers=on_gpu or on_host,
        host_buffers=on_host,
        memory_per_worker=room.gpu if is_on_gpu else room.host,
        min_workers=room.fewest_workers(shape),
        smallest_card=next((name for name, free in _CARDS if on_card <= free), None),
        bytes_per_round=int(buffers.traffic),
        wants_gpu=n_cells >= _CELLS_WORTH_A_GPU,
        notes=[note for note, applies in notes.items() if applies],
        working_rows=size if size and size < shape.n_rows else None,
        disk_bytes_per_worker=math.ceil(buffers.disk),
    )


def plan_fit(shape: Shape, room: Room) -> tuple[MemoryPlan, Layout]:
    """Choose the fastest layout that fits, or refuse with the changes that would make one fit."""
    if layout := room.best_layout(shape):
        return _plan(shape, layout, room), layout
    plan = _plan(shape, room.in_memory(shape)[-1], room)
    lines = ["The fit does not fit in memory.", repr(plan)]
    in_ram = plan.host_bytes_per_worker + room.is_unified * plan.bytes_per_worker
    if shape.device == "cuda" and in_ram > room.host:
        short = format_size(in_ram - room.host)
        lines.append(f"The host has {format_size(room.host)} of RAM a worker: {short} short.")
    fixes = "; ".join(["give each worker the memory that it lacks", *remedies(shape, room)])
    override = "To try all the same, pass `memory_limit=float('inf')`."
    lines.append(f"Any of these would make room: {fixes}. {override}{room.cause}")
    raise MemoryPlanError("\n".join(lines))
