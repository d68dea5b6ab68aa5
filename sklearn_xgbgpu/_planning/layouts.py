"""The ways to lay a fit's buffers out, and which of them fit."""

import bisect
import math
from dataclasses import dataclass, replace

from .buffers import Buffers, Layout, Shape
from .parameters import RECIPES, most_held_rows

_MOST_WORKERS = 4096


def buffers_of(shape: Shape, layout: Layout, n_workers: int) -> Buffers:
    return Buffers(shape, layout, n_workers, RECIPES[shape.strategy].add_buffers)


@dataclass(frozen=True, kw_only=True)
class Room:
    """The bytes that each worker has free. With `is_unified`, its GPU takes the host's too.

    `cause` says what limits them, unless the machines do.
    """

    n_workers: int
    host: float = math.inf
    gpu: float = math.inf
    has_cupy: bool = True
    is_unified: bool = False
    cause: str = ""

    def in_memory(self, shape: Shape) -> list[Layout]:
        """List layouts, best first: a smaller working set on a GPU before a larger on the host."""
        by_device = [Layout()]
        if shape.device == "cuda" and self.has_cupy and not shape.is_sparse:
            by_device = [Layout(not shape.is_approx, kernels_on_gpu=on) for on in (True, False)]
        sizes = RECIPES[shape.strategy].working_sizes(shape)
        # A fit holds out no more than this by itself, so it has been given these.
        has_many_to_score = shape.n_val_rows > 1.1 * most_held_rows(shape.n_classes)
        layouts = []
        for layout in by_device:
            layouts.append(replace(layout, working_rows=next(iter(sizes), None)))
            spills = has_many_to_score and not layout.kernels_on_gpu
            layouts += [replace(layout, working_rows=n, validation_on_disk=spills) for n in sizes]
        return layouts

    def on_disk(self, shape: Shape) -> list[Layout]:
        leanest = self.in_memory(shape)[-1]
        layouts = [leanest, replace(leanest, probabilities_on_disk=True, validation_on_disk=True)]
        if not shape.is_approx and (shape.device == "cpu" or leanest.quantise_on_gpu):
            layouts += [replace(each, matrix_on_disk=True) for each in layouts]
        return layouts

    def best_layout(self, shape: Shape, may_spill: bool = True) -> Layout | None:
        """Return the first layout that fits, if any does."""
        resident = self.in_memory(shape)
        uncut_or_least = resident[0].working_rows, resident[-1].working_rows
        for layout in resident + (self.on_disk(shape) if may_spill else []):
            # A set that is cut to fit leaves room for more rounds than are planned.
            if self.holds(shape, layout, 1.0 if layout.working_rows in uncut_or_least else 0.95):
                return layout
        return None

    def holds(self, shape: Shape, layout: Layout, share: float = 1.0) -> bool:
        buffers = buffers_of(shape, layout, self.n_workers)
        on_host, on_gpu = (
            sum(map(math.ceil, each.values())) for each in (buffers.host, buffers.gpu)
        )
        return (
            on_host + self.is_unified * on_gpu <= share * self.host and on_gpu <= share * self.gpu
        )

    def fewest_workers(self, shape: Shape) -> int | None:
        """Return how many workers with this room hold the job in memory, if any number does."""
        leanest, counts = self.in_memory(shape)[-1], range(1, _MOST_WORKERS + 1)

        def are_enough(count: int) -> bool:
            return replace(self, n_workers=count).holds(shape, leanest)

        # One worker has no communication buffers, so it may fit where two do not.
        first = 0 if are_enough(1) else bisect.bisect_left(counts, True, key=are_enough)
        return counts[first] if first < len(counts) else None
