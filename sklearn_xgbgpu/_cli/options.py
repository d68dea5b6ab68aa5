"""Options that several subcommands take, and their values as the Python interface wants them.

An option's name is that of the argument that it sets, which is how a message finds its flag.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from sklearn_xgbgpu_connectors.errors import ArgumentError

_CONDITION = re.compile(r"(.+?)(?:\s*(==|!=|<=|>=|=|<|>)\s*|\s+(not in|in)\s+(?=\[))(.+)")

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def repeated(
    *names: str, parse: Callable[[str], Any] = str, into: type = list, **settings: Any
) -> Decorator:
    """Make an option that may be given many times. It is None if it is never given."""

    def gather(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> Any:
        return into(map(parse, texts)) if texts else None

    return click.option(*names, multiple=True, callback=gather, **settings)


def _literal(text: str) -> Any:
    """Parse JSON, Python's booleans, or else text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _pair(text: str, split: Callable[[str, str], tuple[str, str, str]]) -> tuple[str, str]:
    name, equals, value = split(text, "=")
    if not (name and equals):
        raise click.BadParameter("Write it as NAME=VALUE.")  # the text may be a secret
    return name, value


def parameter(text: str) -> tuple[str, Any]:
    name, value = _pair(text, str.partition)
    return name, _literal(value)


def _column_type(text: str) -> tuple[str, str]:
    name, kind = _pair(text, str.rpartition)
    return name, click.Choice(["number", "text", "date"])(kind)


def _storage_option(text: str) -> tuple[str, Any]:
    """Parse only booleans and objects: a key of digits is text, and `anon=False` is not."""
    name, value = _pair(text, str.partition)
    parsed = _literal(value)
    return name, parsed if isinstance(parsed, bool | dict) else value


def _value(text: str) -> Any:
    """Parse a number, a date or a list. Quotes keep any of them text."""
    if re.fullmatch(r"'[^<>=]*'|'[^']*'", text):  # 'O'Brien', but not 'a' or x != 'b'
        return text[1:-1]
    with suppress(ValueError):
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return datetime.fromisoformat(text)
    return _literal(text)


def _condition(text: str) -> tuple[str, str, Any]:
    found = _CONDITION.fullmatch(text.strip())
    if not found:
        raise click.BadParameter(f"{text!r} is not like 'year >= 2024' or 'year in [2023, 2024]'.")
    value = _value(found[4])
    if found[3] and not isinstance(value, list):
        raise click.BadParameter(f'{found[4]} is not a JSON list, such as ["a", "b"].')
    if value == found[4] and re.search(r"[<>=]| in \[", value):
        raise click.BadParameter(
            f"{text!r} is not one condition with ==, !=, <, <=, > or >=. Repeat --filter for "
            "several, and quote a value that holds such signs."
        )
    return found[1], found[2] or found[3], value


def number_or_text(text: str) -> float | str:
    """Parse values such as 0.5, inf, auto and 22GiB, which the package goes on to check."""
    try:
        return float(text)
    except ValueError:
        return text


def whole(text: str) -> int:
    """Parse a count, which may be written as 5e6 or 5,000,000."""
    number = float(re.sub(r",(?=\d{3}\b)", "", text))
    if not number.is_integer():
        raise ArgumentError(f"{text} is not a whole number.")
    return int(number)


storage = repeated(
    "--storage-option",
    "storage_options",
    parse=_storage_option,
    into=dict,
    metavar="NAME=VALUE",
    help="For every URL, checkpoints too: profile=analytics. Repeatable.",
)
reading = together(
    repeated("--column", "columns", metavar="NAME", help="Use only this column. Repeatable."),
    repeated("--drop", metavar="NAME", help="Leave this column out. Repeatable."),
    repeated(
        "--filter",
        "filters",
        parse=_condition,
        metavar="CONDITION",
        help="Keep the rows that pass, as in 'year >= 2024'. Repeatable.",
    ),
    click.option(
        "--file-format", metavar="FORMAT", help="parquet, arrow, csv or jsonl, whatever the name."
    ),
    click.option(
        "--separator",
        type=lambda text: "\t" if text == r"\t" else text,
        metavar="CHARACTER",
        help=r"Between the fields of a CSV file; '\t' is a tab.",
    ),
    click.option("--decimal", metavar="MARK", help="The decimal mark: '.' or ','."),
    click.option("--encoding", metavar="NAME", help="Of text files, such as cp1252."),
    click.option("--date-format", metavar="FORMAT", help="Such as '%d/%m/%Y'."),
    click.option("--skip-rows", type=int, metavar="N", help="Lines before the header."),
    repeated(
        "--column-type",
        "column_types",
        parse=_column_type,
        into=dict,
        metavar="NAME=TYPE",
        help="number, text or date. Repeatable.",
    ),
    repeated(
        "--missing-value",
        "missing_values",
        metavar="TEXT",
        help="Text that stands for no value. Repeatable.",
    ),
    click.option(
        "--delta-version",
        "--table-version",
        "version",
        type=int,
        metavar="N",
        help="A Delta version, or an Iceberg snapshot.",
    ),
    click.option("--query", metavar="SQL", help="The rows of DATA, if it is a database."),
    repeated(
        "--query-parameter",
        "parameters",
        parse=_value,
        metavar="VALUE",
        help="For the query's next placeholder. Repeatable.",
    ),
    storage,
)
unlabelled = click.option(
    "--skip-unlabelled", is_flag=True, help="Leave out rows with no label, instead of failing."
)
weight = click.option("--weight", metavar="COLUMN", help="The column of row weights.")
categorical = repeated(
    "--categorical",
    "categorical_features",
    metavar="NAME",
    help="Treat this column of numbers as categories. Repeatable.",
)
text = repeated(
    "--text",
    "text_features",
    metavar="NAME",
    help="Read this column as text, and no other. Repeatable. By default, text is found.",
)
trees = together(
    click.option(
        "--strategy",
        type=click.Choice(["auto", "per_class", "shared"]),
        metavar="NAME",
        help="auto, per_class or shared.",
    ),
    click.option("--max-depth", type=int, metavar="N", help="As in XGBoost."),
    click.option("--max-bin", type=int, metavar="N", help="As in XGBoost."),
)
device = click.option(
    "--device",
    metavar="NAME",
    type=click.Choice(["auto", "cpu", "cuda"]),
    help="auto, cpu or cuda.",
)
workers = click.option("--n-workers", type=int, metavar="N", help="Processes or GPUs.")
running = together(
    device,
    click.option("--n-jobs", type=int, metavar="N", help="Threads for each worker."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
)
decision = together(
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
