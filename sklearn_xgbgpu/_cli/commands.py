"""The subcommands and their flags. Each imports its work when it runs, so help comes at once."""

from typing import Any

import click

from .._version import __version__
from . import options
from .doctor import CHECKS, examine
from .shell import Group, Outcome

_data = click.argument("data", nargs=-1, required=True)
_address = click.option(
    "--address", metavar="URL", help="The Dask scheduler or Ray cluster of --backend."
)
_label = click.option("--label", required=True, metavar="COLUMN", help="The column of classes.")


@click.group("xgbgpu", cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="sklearn_xgbgpu %(version)s")
def main() -> None:
    """Train and use classifiers for hundreds of long-tailed classes.

    DATA is files, folders, globs or URLs of Parquet, Arrow, CSV, TSV or JSON Lines; a Delta table;
    iceberg://CATALOG/NAMESPACE.TABLE; or a database's URI with --query.

    \b
    xgbgpu fit train.csv --label account --output model.ubj
    xgbgpu evaluate model.ubj test.csv --label account --report report.html
    xgbgpu predict model.ubj new.csv --key id --output predictions.csv
    """


@main.command()
@_data
@_label
@options.unlabelled
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--compact", is_flag=True, help="Write a much smaller file, not a stock XGBoost one.")
@options.weight
@options.categorical
@options.text
@click.option("--no-text", is_flag=True, help="Read no column as text.")
@options.repeated(
    "--validation", "X_val", metavar="DATA", help="Rows to stop on. By default, some of DATA."
)
@click.option(
    "--validation-fraction", type=float, metavar="SHARE", help="The share to hold out: 0.1."
)
@click.option("--validation-by-time", metavar="COLUMN", help="Hold out the latest rows.")
@click.option("--validation-by-group", metavar="COLUMN", help="Hold out whole groups of rows.")
@click.option("--refit", is_flag=True, default=None, help="Then train on the held-out rows too.")
@click.option("--warm-start", metavar="MODEL", help="Go on from this model, with its arguments.")
@click.option("--n-estimators", type=int, metavar="N", help="The most rounds.")
@click.option("--learning-rate", type=float, metavar="RATE", help="As in XGBoost.")
@options.trees
@options.repeated(
    "--param",
    "xgb_params",
    parse=options.parameter,
    into=dict,
    metavar="NAME=VALUE",
    help="Any other XGBoost parameter. Repeatable.",
)
@click.option("--class-weight", type=click.Choice(["balanced"]), help="Weigh every class alike.")
@click.option(
    "--prior-correction",
    type=options.number_or_text,
    metavar="auto|NUMBER",
    help="Trade accuracy for macro recall.",
)
@click.option(
    "--calibration", type=click.Choice(["temperature"]), help="Make probabilities honest."
)
@click.option("--early-stopping/--no-early-stopping", default=None, help="Always, or never.")
@click.option(
    "--early-stopping-rounds", type=click.IntRange(1), metavar="N", help="Patience, in rounds."
)
@click.option("--metric", metavar="NAME", help="The score to stop on: macro_recall by default.")
@click.option("--time-budget", "seconds", type=float, metavar="SECONDS", help="Stop by then.")
@click.option("--random-state", type=int, metavar="SEED", help="0 by default, so fits repeat.")
@click.option("--backend", metavar="NAME", help="auto, local, dask, ray or spark.")
@_address
@options.workers
@click.option(
    "--memory-limit", type=options.number_or_text, metavar="SIZE", help="Such as 22GiB, or inf."
)
@click.option("--checkpoint-dir", metavar="FOLDER", help="The same command resumes from here.")
@options.running
@options.reading
def fit(**given: Any) -> Outcome:
    """Train on DATA and save the model."""
    from .fit import run

    return run(**given)


@main.command()
@click.argument("model")
@_data
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="PLACE",
    help="A .csv or .parquet file, a folder/, a table or a database.",
)
@click.option("--table", metavar="NAME", help="The table to write, if the output is a database.")
@click.option("--output-format", metavar="FORMAT", help="Of a new folder: parquet, csv or delta.")
@click.option(
    "--mode",
    type=click.Choice(["error", "append", "overwrite"]),
    metavar="NAME",
    help="error, append or overwrite. By default only a single file is overwritten.",
)
@options.repeated("--key", "keep", metavar="NAME", help="Copy this column too. Repeatable.")
@click.option(
    "--top-k",
    "k",
    type=click.IntRange(1),
    metavar="K",
    help="Write the K likeliest labels with their probabilities.",
)
@options.decision
@options.explain
@click.option("--backend", metavar="NAME", help="dask or ray, to predict on a cluster's workers.")
@_address
@options.running
@options.reading
def predict(**given: Any) -> Outcome:
    """Write a prediction for each row of DATA, in order."""
    from .predict import run

    return run(**given)


@main.command()
@click.argument("model")
@_data
@_label
@options.unlabelled
@options.weight
@click.option("--report", metavar="FILE", help="Write pictures and every class as an HTML page.")
@options.decision
@options.running
@options.reading
def evaluate(**given: Any) -> Outcome:
    """Score MODEL on the labelled rows of DATA."""
    from .evaluate import evaluate

    return evaluate(**given)


@main.command()
@click.argument("old")
@click.argument("new")
@_data
@_label
@options.unlabelled
@options.weight
@click.option("--metric", default="macro_recall", metavar="NAME", help="macro_recall by default.")
@click.option(
    "--tolerance", type=float, default=0, metavar="X", help="Fail only if surely worse by more."
)
@click.option("--require-better", is_flag=True, help="Fail unless NEW is surely better.")
@options.running
@options.reading
def compare(**given: Any) -> Outcome:
    """Score the models OLD and NEW on the same labelled rows of DATA.

    The exit code is 3 if NEW is surely worse: the whole 95% interval of the change is a loss.
    """
    from .evaluate import compare

    return compare(**given)


@main.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .onnx file to write.")
@options.storage
def export(**given: Any) -> Outcome:
    """Convert MODEL to ONNX, with its columns and labels."""
    from .export import run

    return run(**given)


@main.command()
@click.argument("data", nargs=-1)
@click.option("--label", metavar="COLUMN", help="The column of classes in DATA.")
@options.unlabelled
@options.categorical
@click.option("--n-rows", type=options.whole, metavar="N", help="Training rows of all workers.")
@click.option("--n-val-rows", type=options.whole, metavar="N", help="Validation rows.")
@click.option("--n-features", type=int, metavar="N")
@click.option("--n-classes", type=int, metavar="N")
@click.option("--text-bytes", type=float, metavar="N", help="A row's text and vectors, on average.")
@click.option("--n-rounds", type=int, metavar="N")
@options.trees
@options.device
@options.workers
@click.option(
    "--memory-per-worker",
    type=options.number_or_text,
    metavar="SIZE",
    help="Such as 22GiB. By default, what is free here.",
)
@options.reading
def plan(**given: Any) -> Outcome:
    """Say whether a fit has room in memory.

    Give --n-rows, --n-features and --n-classes, or DATA and --label. Numbers override what DATA
    has, so a sample can stand for a larger table. The exit code is 3 if it does not fit.
    """
    from . import plan_command

    return plan_command.plan(**given)


@main.command()
@click.argument("log", type=click.File(encoding="utf-8", errors="replace"))
@click.option("--n-workers", type=click.IntRange(1), default=1, metavar="N", help="That it had.")
def diagnose(log: Any, n_workers: int) -> Outcome:
    """Explain the out-of-memory message in a job's LOG.

    A LOG of - is standard input.
    """
    from . import plan_command

    return plan_command.diagnose(log.read(), n_workers)


@main.command()
@click.option(
    "--require",
    multiple=True,
    type=click.Choice(list(CHECKS)),
    help="Exit with 3 unless this is usable. Repeatable.",
)
def doctor(require: tuple[str, ...]) -> Outcome:
    """Show what works here, and how to fix the rest."""
    return examine(require)


@main.command("compile")
def compile_kernels() -> Outcome:
    """Compile and keep every CPU kernel, as when an image is built."""
    from .compile import run

    return run()
