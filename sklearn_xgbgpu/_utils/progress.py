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
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._console = console if verbose else None
        self._bar: Progress | None = None
        self._metric, self._unprinted, self._next_line = "", "", 0.0
        self.n_rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        elif self._console and self._unprinted:
            self._console.print(self._unprinted, soft_wrap=True)

    def start(self, summary: str, total: int | None, metric: str = "") -> None:
        """Show the summary and start the bar. `total` is a fit's rounds or a prediction's rows."""
        self._metric = metric
        _logger.info(summary)
        if not self._console:
            return
        self._console.print(summary, soft_wrap=True)
        if self._bar is None and (self._console.is_terminal or self._console.is_jupyter):
            score = TextColumn("{task.description}", markup=False)
            columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), score
            self._bar = Progress(*columns, console=self._console, refresh_per_second=4)
            self._bar.add_task("", total=total)
            self._bar.start()
        elif self._bar:  # a restart or a refit
            self._bar.update(self._bar.task_ids[0], total=total)

    def update(self, record: dict[str, float]) -> None:
        score = f"{self._metric} {record[self._metric]:.4f}" if self._metric in record else ""
        line = f"round {record['round']} at {record['seconds']:.1f} s {score}".rstrip()
        self._show(record["round"] + 1, score, line)

    def note(self, line: str) -> None:
        """Show a step between two rounds. Unlike theirs, its line is never left out."""
        self._next_line = 0.0
        self._show(None, line, line)

    def add_rows(self, n_rows: int) -> None:
        self.n_rows += n_rows
        self._show(self.n_rows, "rows", f"{self.n_rows:,} rows")

    def _show(self, completed: float | None, beside_bar: str, line: str) -> None:
        self._unprinted = line
        _logger.debug(line)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=completed, description=beside_bar)
        elif self._console and time.monotonic() >= self._next_line:
            self._console.print(line, soft_wrap=True)
            self._unprinted, self._next_line = "", time.monotonic() + _SECONDS_BETWEEN_LINES
