"""The arguments that a message names, spelled as the flags of the subcommand that is running."""

import ast
import re
import shlex
from collections.abc import Mapping

import click

# Remedies that are not one argument.
PHRASES = {
    " to `open_source`": "",
    "`open_source(columns=...)`": "--drop",
    "Drop those rows or": "Pass --skip-unlabelled, or",
    "`X_val` and `y_val`": "--validation",
    "`Patience(metric=...)`": "--metric",
    "`text_features=[]`": "--no-text",
    "`memory_limit=float('inf')`": "--memory-limit inf",
    "`plan_memory`": "`xgbgpu plan`",
}
# Users' text stands in quotes, and is matched only so that it is passed over.
_QUOTED = r"""(?<!\w)b?(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_PHRASE = "|".join(map(re.escape, PHRASES))
_PARTS = re.compile(rf"{_PHRASE}|`(?P<name>\w+)(?:=(?P<value>(?:{_QUOTED}|[^`])+))?`|{_QUOTED}")


def in_flags(message: str) -> str:
    """Respell `decimal=","` as --decimal ','. An argument with no flag stays as it is."""
    parameters = click.get_current_context().command.params
    flags = {each.name: each.opts[-1] for each in parameters if isinstance(each, click.Option)}

    def spelled(part: re.Match[str]) -> str:
        if part["name"] not in flags:
            return PHRASES.get(part[0], part[0])
        flag = flags[part["name"]]
        if part["value"] is None:
            return flag
        value = ast.literal_eval(part["value"])
        if isinstance(value, Mapping):
            value = [f"{key}={entry}" for key, entry in value.items()]
        entries = value if isinstance(value, list | tuple) else [value]
        return " ".join(f"{flag} {_word(entry)}" for entry in entries)

    return _PARTS.sub(spelled, message)


def _word(value: object) -> str:
    text = str(value).replace("\t", r"\t")
    # A bare comma or point would be lost in the sentence around it.
    return f"'{text}'" if text in (",", ".") else shlex.quote(text)
