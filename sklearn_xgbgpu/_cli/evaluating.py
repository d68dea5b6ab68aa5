"""`xgbgpu evaluate`."""

from collections.abc import Sequence
from typing import Any

from sklearn_xgbgpu_connectors.source import count_rows
from sklearn_xgbgpu_connectors.urls import shown

from .._model import storage
from .._model.record import records_to_json
from .._plot import evaluation
from .._plot.display import require_matplotlib
from .._plot.report import report as page
from .._utils.progress import Reporter
from .._utils.text import format_rows
from .files import Files
from .shell import Outcome

_PAIRS_IN_JSON, _PAIRS_IN_TEXT = 100, 5


def evaluate(
    model: str,
    data: Sequence[str],
    label: str,
    weight: str | None,
    report: str | None,
    quiet: bool,
    **given: Any,
) -> Outcome:
    files = Files.taken_from(given)
    if report is not None:
        require_matplotlib()
        files.check_output(report, [model, *data])
    estimator = files.load(model, **given)
    source = files.labelled(files.narrowed(files.open(data), label, weight), label)
    with Reporter(not quiet) as reporter:
        reporter.start(f"Scoring {source.name}.", count_rows(source))
        found = evaluation.evaluate(estimator, source, label, weight, reporter.add_rows)

    scores, classes, mistakes = found.scores(), found.by_class(), found.mistakes()
    facts = {
        "n_rows": found.n_rows,
        **records_to_json([scores])[0],
        "classes": [
            {"label": name, **record}
            for name, record in zip(
                classes.index, records_to_json(classes.to_dict("records")), strict=True
            )
        ],
        "confused": mistakes.head(_PAIRS_IN_JSON).to_dict("records"),
    }
    lines = [f"{found.n_rows:,} rows, {(classes['rows'] > 0).sum():,} classes"]
    lines += [f"  {name:<14}{score:.4f}" for name, score in scores.items()]
    lines += ["Most confused, in rows"] * (not mistakes.empty)
    for pair in mistakes.head(_PAIRS_IN_TEXT).itertuples():
        lines.append(f"  {format_rows(pair.rows):>7}  {pair.true}  taken for  {pair.predicted}")
    if report is not None:
        content = page(estimator, found, shown(model), source.name).encode()
        storage.write_atomically(report, content, files.storage_options)
        lines.append(f"Wrote {shown(report)}.")
    return Outcome(facts, lines)
