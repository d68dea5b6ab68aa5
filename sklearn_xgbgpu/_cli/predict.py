"""`xgbgpu predict`."""

from collections.abc import Sequence
from typing import Any

import click

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.urls import shown

from .._predict.destinations import FileTarget, target_for
from .._predict.writing import write_answers
from .._utils.progress import Reporter
from . import decisions
from .files import Files, cluster_at
from .flags import in_flags
from .shell import Outcome


def run(
    model: str,
    data: Sequence[str],
    output: str,
    keep: list[str] | None,
    k: int | None,
    n_reasons: int,
    mode: str | None,
    table: str | None,
    output_format: str | None,
    backend: str | None,
    address: str | None,
    quiet: bool,
    **given: Any,
) -> Outcome:
    files, keep = Files.taken_from(given), list(dict.fromkeys(keep or []))
    decision, rules = decisions.taken_from(given, files)
    files.check_apart(output, [model, *data, *rules])
    if backend and not address:
        raise click.UsageError("--backend needs --address: no cluster is started to predict.")
    estimator = files.load(model, backend=address and cluster_at(address, backend), **given)
    try:
        target = target_for(output, table, output_format, files.storage_options)
        answerer = estimator._answerer(k or 1, keep, decision, n_reasons)
    except ArgumentError as error:
        raise click.UsageError(in_flags(str(error))) from error
    names = {name: name for name in (*keep, *answerer.schema.names)}
    if k is None:
        names |= {"prediction_1": "prediction", "probability_1": "probability"}
        if decision is None:  # alone, an empty prediction would be a blank line of a CSV file
            del names["probability_1"]
    if len(set(names.values())) < len(names):
        raise click.UsageError("A --key has the name of an output column.")
    mode = mode or ("overwrite" if type(target) is FileTarget else "error")
    with Reporter(not quiet) as reporter:
        source = files.narrowed(files.open(data), *keep)
        written = write_answers(source, answerer, target, mode, reporter, names)
    n_escaped = target.escaped.total() if isinstance(target, FileTarget) else 0
    facts = {**written._asdict(), "n_escaped": n_escaped, "columns": list(names.values())}
    lines = [f"Wrote {written.n_rows:,} predictions to {shown(output)}."]
    if decision is not None:
        lines.append(f"{written.n_empty:,} are empty.")
    return Outcome(facts, lines)
