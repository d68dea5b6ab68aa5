"""How every subcommand meets the shell: its output, warnings, errors, signals and exit code."""

import io
import json
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

from sklearn_xgbgpu_connectors.urls import with_public_urls

from .._utils.text import visible
from .flags import in_flags

FAILED, ANSWER_IS_NO = 1, 3
# The package raises these with a message for the user. Any other kind is named.
_SPEAK_FOR_THEMSELVES = (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError)


@dataclass(frozen=True)
class Outcome:
    """What a subcommand returns: `facts` for --json, and otherwise `lines`."""

    facts: dict[str, Any]
    lines: list[str]
    exit_code: int = 0


class Command(click.Command):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += [
            click.Option(["--json"], is_flag=True, help="Print the result as one JSON object."),
            click.Option(["--debug"], is_flag=True, help="Print an error's traceback."),
        ]

    def invoke(self, context: click.Context) -> None:
        as_json, debug = context.params.pop("json"), context.params.pop("debug")
        try:
            with _plain_warnings(), _unwinding_on_sigterm():
                outcome: Outcome = super().invoke(context)
        except click.ClickException:
            raise
        except KeyboardInterrupt:
            _say("Error", "Interrupted.")
            context.exit(128 + signal.SIGINT)
        except Exception as error:
            if debug:
                traceback.print_exc()
            _say("Error", _described(error))
            context.exit(FAILED)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if as_json:
            click.echo(json.dumps(outcome.facts, default=str, allow_nan=False))
        else:
            click.echo("\n".join(map(visible, outcome.lines)))
        context.exit(outcome.exit_code)


class Group(click.Group):
    command_class = Command

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, context: click.Context) -> Any:
        """Say a usage error in one line, where Click would put three before it."""
        try:
            return super().invoke(context)
        except click.UsageError as error:
            _say("Error", error.format_message())
            context.exit(error.exit_code)


def _described(error: Exception) -> str:
    is_for_the_user = isinstance(error, _SPEAK_FOR_THEMSELVES)
    message = in_flags(str(error)) if is_for_the_user else str(error)
    lines = message.partition("Stack trace:")[0].strip().splitlines()
    if isinstance(error, MemoryError):  # of the plan within it, only the deficit
        lines[1:-1] = [line for line in lines[1:-1] if " short." in line]
    if not lines or not is_for_the_user:
        lines = [f"{type(error).__name__}:", *lines, "(--debug shows where)"]
    return "\n".join(lines)


def _say(kind: str, message: str) -> None:
    # Not click.echo, which would write past a progress bar's hold on standard error.
    line = " ".join(part.strip() for part in message.splitlines())
    print(f"{kind}: {visible(with_public_urls(line))}", file=sys.stderr)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    context, said = click.get_current_context(), set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            with context.scope(cleanup=False):  # a warning may come from another thread
                _say("Warning", in_flags(str(message)))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exit, so that the job still removes its partial files and workers."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
