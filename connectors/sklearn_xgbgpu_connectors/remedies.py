"""Messages that keep the arguments that they name, so that the command can spell them as flags.

A `Message` is a `str`, so errors and warnings keep their built-in types. Join it to other text
with `+`: an f-string or a method of `str` gives the plain text, without the arguments.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple


class Part(NamedTuple):
    """A run of a message, as Python callers read it, and the argument that it names, if any."""

    text: str
    name: str = ""
    value: Any = None


class Message(str):
    parts: tuple[Part, ...]

    def __add__(self, other: str) -> "Message":
        return _of_parts(*self.parts, *parts_of(other))

    def __radd__(self, other: str) -> "Message":
        return _of_parts(*parts_of(other), *self.parts)


def _of_parts(*parts: Part) -> Message:
    message = Message("".join(part.text for part in parts))
    message.parts = parts
    return message


def parts_of(text: str) -> tuple[Part, ...]:
    return text.parts if isinstance(text, Message) else (Part(text),)


def argument(name: str, value: Any = None, literal: str | None = None) -> Message:
    """`name`, or `name=value`. `literal` is how the value is typed, if that is not its `repr`."""
    return _of_parts(
        Part(name if value is None else f"{name}={literal or repr(value)}", name, value)
    )


def remedy(template: str, /, **values: Any) -> Message:
    """`remedy("Lower {n_jobs}, or pass {device}.", device="cpu")`.

    The template is always a literal: add users' text to the result. Braces also go around the few
    phrases that the command words differently, which `_cli/flags.py` lists.
    """
    message = _of_parts()
    for index, piece in enumerate(re.split(r"[{}]", template)):
        message += argument(piece, values.get(piece)) if index % 2 else piece
    return message


def joined(separator: str, texts: Iterable[str]) -> Message:
    """`separator.join(texts)`, keeping the arguments."""
    return _of_parts(*[part for text in texts for part in (Part(separator), *parts_of(text))][1:])


def message_of(error: BaseException) -> str:
    """`str(error)`, but still a `Message` if it was raised with one."""
    return error.args[0] if error.args and isinstance(error.args[0], Message) else str(error)
