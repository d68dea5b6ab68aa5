"""The flags that make a `Decision`, and the one that asks for reasons."""

from typing import TYPE_CHECKING, Any

import click

from . import options

if TYPE_CHECKING:
    from .._predict.decision import Decision
    from .files import Files

flags = options.together(
    click.option(
        "--allowed", metavar="FILE", help="Columns of DATA, and a `label` that such rows may get."
    ),
    click.option(
        "--costs", metavar="FILE", help="True classes down the first column, predicted ones across."
    ),
    click.option("--parents", metavar="FILE", help="Two columns: `label` and its parent."),
    click.option(
        "--min-probability", type=float, metavar="P", help="Leave a less likely prediction empty."
    ),
)
explain = click.option(
    "--explain",
    "n_reasons",
    type=click.IntRange(0),
    is_flag=False,
    flag_value=5,
    default=0,
    metavar="[K]",
    help="Write the K largest reasons for each prediction: 5 by default.",
)
FILES = "allowed", "costs", "parents"


def taken_from(given: dict[str, Any], files: "Files") -> "Decision | None":
    """Take the values of `flags` out of `given`, and read the files that they name."""
    from .._predict.decision import Decision
    from .decision_files import read_matrix, read_table

    urls, least = {name: given.pop(name) for name in FILES}, given.pop("min_probability")
    if least is not None and not 0 <= least <= 1:
        raise click.UsageError(f"--min-probability must be from 0 to 1, not {least}.")
    read = {"allowed": read_table, "costs": read_matrix, "parents": read_table}
    parts = {name: read[name](url, files) for name, url in urls.items() if url is not None}
    return Decision(**parts, min_probability=least) if parts or least is not None else None
