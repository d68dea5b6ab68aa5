"""`xgbgpu evaluate` and `xgbgpu compare`."""

from collections.abc import Sequence
from typing import Any

import click
import pandas as pd

from sklearn_xgbgpu_connectors.source import count_rows
from sklearn_xgbgpu_connectors.urls import shown

from .._model import storage
from .._model.model import label_text
from .._plot.display import require_matplotlib
from .._plot.report import report as page
from .._predict import comparison, evaluation
from .._stopping.metrics import LOWER_IS_BETTER, METRICS
from .._utils.progress import Reporter
from .._utils.text import format_rows
from . import decisions
from .files import Files
from .shell import ANSWER_IS_NO, Outcome

_PAIRS_IN_JSON, _ROWS_IN_TEXT = 100, 5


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
    decision, rules = decisions.taken_from(given, files)
    if report is not None:
        require_matplotlib()
        files.check_output(report, [model, *data, *rules])
    estimator = files.load(model, **given)
    source = files.labelled(files.narrowed(files.open(data), label, weight), label)
    with Reporter(not quiet) as reporter:
        reporter.start(f"Scoring {source.name}.", count_rows(source))
        predictor = estimator._predictor()
        found = evaluation.evaluate(predictor, source, label, weight, decision, reporter.add_rows)

    scores, classes, mistakes = found.scores, found.by_class(), found.mistakes()
    facts = {
        "n_rows": found.n_rows,
        **_records(scores.T)[0],
        "intervals": dict(zip(scores.index, _records(scores[["low", "high"]]), strict=True)),
        "classes": _records(classes.reset_index(names="label")),
        "confused": _records(mistakes.head(_PAIRS_IN_JSON)),
        "coverage": _records(found.coverage),
        "drifted": found.drifted,
    }
    lines = [f"{found.n_rows:,} rows, {(classes['rows'] > 0).sum():,} classes; 95% intervals"]
    lines += ["  {:<14}{:.4f}  ({:.4f} to {:.4f})".format(*own) for own in scores.itertuples()]
    lines.append("For an accuracy of")
    lines += [f"  {wanted:.0%}  {_way_to(row)}" for wanted, row in found.thresholds().iterrows()]
    if decision and (least := decision.min_probability) is not None:
        row = found.coverage.query(f"threshold >= {least}").reset_index().reindex([0]).iloc[0]
        reached = f"  {row['accuracy']:.1%}  {_way_to(row)}"
        lines.append(reached if row.notna().any() else f"No row reaches {least:g}.")
    if found.parents:
        facts["parents"] = _records(parents := found.by_parent().reset_index())
        lines.append("By parent: rows, macro recall, accuracy, right parent")
        for name, _, rows, *shares in parents.query("rows > 0").itertuples(index=False):
            cells = "  ".join(f"{share:.3f}" for share in shares)
            lines.append(f"  {format_rows(rows):>7}  {cells}  {label_text(name)}")
    lines += ["Most confused, in rows"] * (not mistakes.empty)
    for true, predicted, rows, _ in map(dict.values, facts["confused"][:_ROWS_IN_TEXT]):
        lines.append(f"  {format_rows(rows):>7}  {true}  taken for  {predicted}")
    if report is not None:
        content = page(estimator, found, shown(model), source.name).encode()
        storage.write_atomically(report, content, files.storage_options)
        lines.append(f"Wrote {shown(report)}.")
    return Outcome(facts, lines)


def _way_to(row: pd.Series) -> str:
    if row.isna().all():
        return "no threshold is enough"
    way = "--min-probability {threshold:.3f} keeps {coverage:.1%} of the rows"
    if row.get("parent_coverage"):
        way += ", and {parent_coverage:.1%} more get a parent, {parent_accuracy:.1%} the right one"
    return way.format(**row)


def compare(
    old: str,
    new: str,
    data: Sequence[str],
    label: str,
    weight: str | None,
    metric: str,
    tolerance: float,
    require_better: bool,
    quiet: bool,
    **given: Any,
) -> Outcome:
    if metric not in METRICS:
        raise click.UsageError(f"--metric must be one of {', '.join(METRICS)}, not {metric!r}.")
    if not tolerance >= 0 or (tolerance and require_better):
        raise click.UsageError("--tolerance must be 0 or more, and excludes --require-better.")
    files = Files.taken_from(given)
    before, after = (files.load(url, **given)._predictor(probabilities=True) for url in (old, new))
    source = files.labelled(files.narrowed(files.open(data), label, weight), label)
    with Reporter(not quiet) as reporter:
        reporter.start(f"Scoring {source.name}.", count_rows(source))
        found = comparison.compare(before, after, source, label, weight, reporter.add_rows)

    scores, sign = found.scores, -1 if metric in LOWER_IS_BETTER else 1
    least, most = sorted(sign * scores.loc[metric, ["low", "high"]])
    verdict = "better" if least > 0 else "worse" if most < 0 else "not clearly different"
    passes = bool(least > 0 if require_better else most >= -tolerance)
    facts = {
        "n_rows": found.n_rows,
        "metric": metric,
        "verdict": verdict,
        "passes": passes,
        "scores": dict(zip(scores.index, _records(scores), strict=True)),
        "classes": _records(found.classes.reset_index(names="label")),
    }
    lines = [f"{f'{found.n_rows:,} rows':<16}   old     new   change  95% interval"]
    row = "  {:<14}{:.4f}  {:.4f}  {:+.4f}  ({:+.4f} to {:+.4f})"
    lines += [row.format(*own) for own in scores.itertuples()]
    lost = found.classes.eval("lost = difference * rows").query("lost < 0")
    if len(losers := lost.nsmallest(_ROWS_IN_TEXT, "lost")):
        lines.append("Classes that lost the most rows: their rows, old and new recall")
    for name, rows, was, now, *_ in losers.itertuples():
        lines.append(f"  {format_rows(rows):>7}  {was:.3f}  {now:.3f}  {label_text(name)}")
    lines.append(f"{'Pass' if passes else 'Fail'}: by {metric}, the new model is {verdict}.")
    return Outcome(facts, lines, 0 if passes else ANSWER_IS_NO)


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Make rows that JSON can hold, which it cannot NaN or bytes."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{k: label_text(v) if type(v) is bytes else v for k, v in row.items()} for row in rows]
