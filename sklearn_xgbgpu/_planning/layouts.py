"""The ways to lay a fit's buffers out, from the best to the one that needs least memory."""

from dataclasses import replace

from .buffers import Layout, Shape
from .parameters import most_held_rows


def in_memory(shape: Shape, has_cupy: bool) -> list[Layout]:
    """A smaller working set on the GPU comes before a larger one on the host."""
    by_device = [Layout()]
    if shape.device == "cuda" and has_cupy and not shape.is_sparse:
        by_device = [Layout(not shape.is_approx, kernels_on_gpu=on) for on in (True, False)]
    # A fit holds out no more than this by itself, so it has been given these.
    has_many_to_score = shape.n_val_rows > 1.1 * most_held_rows(shape.n_classes)
    sizes: tuple[int | None, ...] = shape.working_sizes or (None,)
    layouts = []
    for layout in by_device:
        layouts.append(replace(layout, working_rows=sizes[0]))
        if shape.working_sizes and has_many_to_score and not layout.kernels_on_gpu:
            layout = replace(layout, validation_on_disk=True)
        layouts += [replace(layout, working_rows=size) for size in sizes]
    return layouts


def share_to_fill(shape: Shape, layout: Layout) -> float:
    """Of the free memory. A set that is cut to fit leaves some for more rounds than are planned."""
    return 0.95 if layout.working_rows in shape.working_sizes[1:-1] else 1.0


def on_disk(shape: Shape, leanest: Layout) -> list[Layout]:
    spills = [False, True] if shape.strategy == "shared" else [False]
    can_page = not shape.is_approx and (shape.device == "cpu" or leanest.quantise_on_gpu)
    return [
        replace(leanest, probabilities_on_disk=spill, validation_on_disk=spill, matrix_on_disk=page)
        for page in ([False, True] if can_page else [False])
        for spill in spills
    ]
