"""The arguments that a message names, spelled as the flags of the subcommand that is running."""

import shlex
from collections.abc import Mapping

import click

from sklearn_xgbgpu_connectors.remedies import Part, parts_of

# Remedies that are not one argument.
PHRASES = {
    " to open_source": "",
    "open_source(columns=...)": "--drop",
    "Drop those rows or": "Pass --skip-unlabelled, or",
    "X_val and y_val": "--validation",
    "Patience(metric=...)": "--metric",
    "text_features=[]": "--no-text",
    "plan_memory": "`xgbgpu plan`",
}


def in_flags(message: str) -> str:
    """`Pass decimal=","` becomes `Pass --decimal ','`. An argument with no flag stays as it is."""
    parameters = click.get_current_context().command.params
    flags = {str(each.name): each.opts[-1] for each in parameters if isinstance(each, click.Option)}
    return "".join(_spelled(part, PHRASES | flags) for part in parts_of(message))


def _spelled(part: Part, flags: Mapping[str, str]) -> str:
    flag, value = flags.get(part.name), part.value
    if flag is None or value is None:
        return part.text if flag is None else flag
    if isinstance(value, Mapping):
        value = [f"{key}={entry}" for key, entry in value.items()]
    entries = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {_word(entry)}" for entry in entries)


def _word(value: object) -> str:
    text = str(value).replace("\t", r"\t")
    # A bare comma or point would be lost in the sentence around it.
    return f"'{text}'" if text in (",", ".") else shlex.quote(text)
