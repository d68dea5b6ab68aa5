"""The pictures and the tables, as one HTML page that loads nothing."""

import base64
import hashlib
import html
import io
import warnings
from collections.abc import Iterator
from importlib.resources import files
from string import Template

import pandas as pd

from .._data.kinds.dates import Date
from .._estimator import XGBGPUClassifier
from .._model.model import label_text
from .._predict.evaluation import Evaluation
from .._utils.text import format_rows, format_share, visible
from . import of_fit, of_rows
from .display import Display

_COUNTS = "classes", "training_rows", "rows"
# Text stays text in the SVG, so the browser's fonts supply the scripts that matplotlib's lack.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "report", "font.size": 11}


def report(estimator: XGBGPUClassifier, found: Evaluation, model_name: str, data_name: str) -> str:
    page, script = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("report.html", "report.js")
    )
    return Template(page).substitute(
        title=_text(f"Evaluation of {model_name}"),
        summary=_text(
            " ".join([data_name, "has", _summary(estimator, found), *caveats(estimator)])
        ),
        scores="".join(
            f"<div><dt>{_name(name)}</dt><dd>{score:.3f}</dd><dd>{low:.3f} to {high:.3f}</dd></div>"
            for name, score, low, high in found.scores.itertuples()
        ),
        pictures="\n".join(_pictures(estimator, found)),
        tables="\n".join(_tables(estimator, found)),
        classes=_table(_classes(found)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _text(value: object) -> str:
    return html.escape(visible(label_text(value)))


def _name(metric: str) -> str:
    return metric.replace("_", " ").capitalize().replace("f1", "F1")


def _summary(estimator: XGBGPUClassifier, found: Evaluation) -> str:
    n_classes = len(estimator.classes_)
    n_present, n_unseen = (found.counts.totals[:n_classes] > 0).sum(), len(found.labels) - n_classes
    unseen = f", and {n_unseen:,} label(s) new since training, which count as misses"
    drifted = f" These columns have drifted since training: {', '.join(found.drifted)}."
    return (
        f"{found.n_rows:,} rows with {n_present:,} of the model's {n_classes:,} classes"
        f"{unseen * bool(n_unseen)}. The model has {estimator.best_iteration_ + 1:,} rounds of "
        f"the {estimator.strategy_} strategy. The tail is the rarer half of the classes, and "
        f"the head the commoner. Under each score is its 95% interval."
        f"{drifted * bool(found.drifted)}"
    )


def caveats(estimator: XGBGPUClassifier) -> list[str]:
    """Say why new rows may score lower than the fit's validation rows did."""
    model = estimator._model
    dates = [column.name for column in model.schema.columns if isinstance(column, Date)]
    if not (dates and model.record.is_split_at_random):
        return []
    return [
        "The fit's validation rows were drawn at random from the period that it trained on, so "
        f"later rows will score lower. To measure that, fit with --validation-by-time {dates[0]!r} "
        "(validation_by_time in Python)."
    ]


def _pictures(estimator: XGBGPUClassifier, found: Evaluation) -> Iterator[str]:
    by_size = of_rows.RecallBySizeDisplay._of(estimator, found)
    yield _section("Recall against class size", "Where the tail begins to suffer.", by_size)
    caption = "What the same trees score with another prior correction."
    trade = of_rows.PriorCorrectionDisplay._of(estimator, found)
    yield _section("Accuracy or macro recall", caption, trade)
    mistakes = of_rows.ConfusedPairsDisplay._of(estimator, found)
    caption = f"The commonest of {len(mistakes.pairs):,} kinds of mistake."
    yield _section("Most confused pairs", caption, mistakes, "wide")
    caption = "What a threshold on the top probability lets through, and how much of that is right."
    yield _section("Coverage", caption, of_rows.CoverageDisplay._of(estimator, found))
    if "macro_recall" in estimator.history_:
        curve = of_fit.TrainingCurveDisplay._of(estimator)
        yield _section("Learning curve", "On the validation rows of the fit.", curve)
    else:
        yield "<section><h2>Learning curve</h2><p>The fit had no validation rows.</p></section>"
    plan = of_fit.MemoryPlanDisplay._of(estimator)
    yield _section("Memory plan", "What the fit expected to need.", plan)


def _section(title: str, caption: str, display: Display, kind: str = "") -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(display._inches(), layout="constrained")
        display.plot(figure.add_subplot())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    image = f'<img alt="{title}" src="{source}">'
    return f'<section class="{kind}"><h2>{title}</h2><p>{caption}</p>{image}</section>'


def _tables(estimator: XGBGPUClassifier, found: Evaluation) -> Iterator[str]:
    thresholds = found.thresholds().rename("{:.0%}".format).rename_axis("for_an_accuracy_of")
    shares = pd.Series(estimator.feature_importances_, estimator._model.schema.names)
    importances = shares.sort_values(ascending=False).rename_axis("column").to_frame("importance")
    tables = [
        ("Thresholds", "The lowest that is accurate enough. Dashes mean that none is.", thresholds),
        ("Columns", "Each one's share of what the model gained in training.", importances),
    ]
    if found.parents:
        caption = "Scores of each parent's rows. Parent recall is how many got the right parent."
        tables.append(("Parents", caption, found.by_parent()))
    for title, caption, table in tables:
        kind = "wide" if found.parents else ""
        yield f'<section class="{kind}"><h2>{title}</h2><p>{caption}</p>{_table(table)}</section>'


def _classes(found: Evaluation) -> pd.DataFrame:
    commonest = found.mistakes().drop_duplicates("true").itertuples()
    taken_for = {p.true: f"{label_text(p.predicted)} ({format_share(p.share)})" for p in commonest}
    classes = found.by_class().sort_values("training_rows", ascending=False, kind="stable")
    return classes.assign(most_often_taken_for=[taken_for.get(own, "") for own in classes.index])


def _table(frame: pd.DataFrame) -> str:
    """Write a frame with its index. The page's script sorts it by any heading."""
    columns = [frame.index]
    for name, cells in frame.items():
        if pd.api.types.is_numeric_dtype(cells):
            form = format_rows if name in _COUNTS else "{:.3f}".format
            cells = cells.map(form).where(cells.notna(), "\N{EN DASH}")
        columns.append(cells)
    headings = "".join(f"<th><button>{_name(column.name)}</button></th>" for column in columns)
    rows = (map("<td>{}</td>".format, map(_text, row)) for row in zip(*columns, strict=True))
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{headings}</tr></thead><tbody>\n{body}\n</tbody></table>"
    return f'<div class="scroll">{table}</div>'
