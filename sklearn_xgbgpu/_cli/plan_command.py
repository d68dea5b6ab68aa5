"""`xgbgpu plan` and `xgbgpu diagnose`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from sklearn_xgbgpu_connectors.source import Source

from .._backends.base import Request
from .._backends.local import local_session
from .._estimator import XGBGPUClassifier
from .._fit.dataset import Dataset, screen
from .._fit.fit_inputs import Inputs
from .._fit.origin import Origin
from .._fit.settings import Settings
from .._fit.table import Split
from .._planning.memory import plan_job
from .._planning.oom import diagnose_oom
from .._planning.relevance import Relevance
from .files import Files, were_given
from .flags import in_flags
from .shell import ANSWER_IS_NO, Outcome

_NEEDED = ("n_rows", "n_features", "n_classes")


def plan(
    data: Sequence[str], label: str | None, categorical_features: list[str] | None, **given: Any
) -> Outcome:
    files, numbers, relevance = Files.taken_from(given), were_given(given), None
    if data and label is not None:
        source = files.labelled(files.narrowed(files.open(data), label), label)
        measured, relevance = _measured(source, label, categorical_features, given["strategy"])
        numbers = measured | numbers
    elif data or not all(name in numbers for name in _NEEDED):
        raise click.UsageError("Give DATA and --label, or --n-rows, --n-features and --n-classes.")
    try:
        found = plan_job(numbers, relevance)
    except ValueError as error:
        raise click.UsageError(in_flags(str(error))) from error
    facts = {name: numbers.get(name, 0) for name in (*_NEEDED, "n_val_rows")}
    job = "{n_rows:,} rows and {n_val_rows:,} for validation, {n_features:,} features, "
    lines = [(job + "{n_classes:,} classes").format(**facts), *in_flags(repr(found)).splitlines()]
    facts |= _facts(found, "bytes_per_worker", "host_bytes_per_worker", "fits")
    free = found.memory_per_worker
    facts["memory_per_worker"] = None if free is None or math.isinf(free) else int(free)
    return Outcome(facts, lines, ANSWER_IS_NO if found.fits is False else 0)


def _measured(
    source: Source, label: str, categorical: list[str] | None, strategy: str | None
) -> tuple[dict[str, float], Relevance]:
    """Return the job's numbers as a fit finds them, after holding rows out and encoding."""
    arguments = XGBGPUClassifier(
        categorical_features=categorical or "auto", strategy=strategy or "auto"
    ).get_params()
    with local_session(Request()) as session:
        settings = Settings(arguments)
        inputs = Inputs(settings, (source, label, None))
        table = inputs.read(session, inputs.staged(session))
        split = Split(session, settings, table, fraction=settings.validation_fraction)
        found = Dataset(session, settings, inputs, split, Origin())
        relevance = screen(session, found)
    columns = found.profile.columns
    text_bytes = sum(columns[name].n_text_bytes for name in found.text_columns)
    return {
        "text_bytes": text_bytes / found.profile.n_rows + sum(c.width for c in columns.values()),
        "n_rows": found.n_rows,
        "n_val_rows": found.n_val_rows,
        "n_features": found.schema.n_features,
        "n_classes": len(found.schema.classes),
    }, relevance


def diagnose(log: str, n_workers: int) -> Outcome:
    found = diagnose_oom(log, n_workers=n_workers)
    return Outcome(_facts(found, "deficit_bytes"), [in_flags(repr(found))])


def _facts(result: Any, *properties: str) -> dict[str, Any]:
    return asdict(result) | {name: getattr(result, name) for name in properties}
