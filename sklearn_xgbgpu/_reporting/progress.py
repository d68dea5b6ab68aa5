"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import logging
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_logger = logging.getLogger("sklearn_xgbgpu")
_SECONDS_BETWEEN_LINES = 5.0


class Reporter:
    """Always writes to the `sklearn_xgbgpu` logger, and with `verbose` to standard error too."""

    def __init__(self, verbose: bool) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False) if verbose else None
        self._bar: Progress | None = None
        self._metric, self._unprinted, self._next_line = "", "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        elif self._console and self._unprinted:
            self._console.print(self._unprinted, soft_wrap=True)

    def start(self, summary: str, n_rounds: int, metric: str) -> None:
        self._metric = metric
        _logger.info(summary)
        if not self._console:
            return
        self._console.print(summary, soft_wrap=True)
        if self._bar is None and (self._console.is_terminal or self._console.is_jupyter):
            score = TextColumn("{task.description}", markup=False)
            columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), score
            self._bar = Progress(*columns, console=self._console, refresh_per_second=4)
            self._bar.add_task("", total=n_rounds)
            self._bar.start()

    def update(self, record: dict[str, float]) -> None:
        score = f"{self._metric} {record[self._metric]:.4f}" if self._metric in record else ""
        self._unprinted = f"round {record['round']} at {record['seconds']:.1f} s {score}".rstrip()
        _logger.debug(self._unprinted)
        if self._bar:
            self._bar.update(
                self._bar.task_ids[0], completed=record["round"] + 1, description=score
            )
        elif self._console and time.monotonic() >= self._next_line:
            self._console.print(self._unprinted, soft_wrap=True)
            self._unprinted, self._next_line = "", time.monotonic() + _SECONDS_BETWEEN_LINES
