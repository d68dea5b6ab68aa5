"""`xgbgpu evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xgbgpu_connectors.source import count_rows
from sklearn_xgbgpu_connectors.urls import shown

from .._model import storage
from .._model.model import label_text
from .._model.record import records_to_json
from .._plot.display import require_matplotlib
from .._plot.report import report as page
from .._predict.evaluation import Evaluation, evaluate
from .._utils.progress import Reporter
from .._utils.text import format_rows
from .files import Files
from .shell import Outcome

_PAIRS_IN_JSON, _PAIRS_IN_TEXT = 100, 5
_ACCURACIES_IN_TEXT = 0.9, 0.95, 0.99


def run(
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
        found = evaluate(estimator._predictor(), source, label, weight, reporter.add_rows)
    if isinstance(found.labels[0], bytes):  # which JSON cannot hold
        found = replace(found, labels=np.array(list(map(label_text, found.labels))))

    scores, classes, mistakes = found.scores(), found.by_class(), found.mistakes()
    records = records_to_json(classes.to_dict("records"))
    facts = {
        "n_rows": found.n_rows,
        **records_to_json([scores])[0],
        "classes": [
            {"label": name, **own} for name, own in zip(classes.index, records, strict=True)
        ],
        "confused": mistakes.head(_PAIRS_IN_JSON).to_dict("records"),
        "coverage": found.coverage.to_dict("records"),
        "drifted": found.drifted,
    }
    lines = [f"{found.n_rows:,} rows, {(classes['rows'] > 0).sum():,} classes"]
    lines += [f"  {name:<14}{score:.4f}" for name, score in scores.items()]
    lines.append("For an accuracy of")
    lines += [f"  {wanted:.0%}  {_way_to(wanted, found)}" for wanted in _ACCURACIES_IN_TEXT]
    lines += ["Most confused, in rows"] * (not mistakes.empty)
    for pair in mistakes.head(_PAIRS_IN_TEXT).itertuples():
        lines.append(f"  {format_rows(pair.rows):>7}  {pair.true}  taken for  {pair.predicted}")
    if report is not None:
        content = page(estimator, found, shown(model), source.name).encode()
        storage.write_atomically(report, content, files.storage_options)
        lines.append(f"Wrote {shown(report)}.")
    return Outcome(facts, lines)


def _way_to(accuracy: float, found: Evaluation) -> str:
    enough = found.coverage[found.coverage["accuracy"] >= accuracy]
    if enough.empty:
        return "no threshold is enough"
    return "--min-probability {threshold:.3f} keeps {coverage:.1%} of the rows".format(
        **enough.iloc[0]
    )
