"""Terminal output: a live status line on a screen, plain lines in a log file, and tables of metrics."""

import shlex
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table as RichTable
from rich.text import Text

from selfplay.results import tables
from selfplay.results.tables import Table, figure, sample_size, stage_name, stage_table
from selfplay.runs.folder import Row, RunFolder
from selfplay.support.terminal import printable

_SECONDS_BETWEEN_LINES, _LONGEST_SILENCE = 15, 300
_METRICS_PER_LINE = 6
_TRAINING_METRICS = ("reward", "entropy", "kl", "clip_share", "no_signal_share", "tokens_per_second", "tokens_saved")


class Display:
    def __init__(self, quiet: bool = False, verbose: bool = True) -> None:
        self.verbose = verbose
        self._console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 120
        self._spinner = Spinner("dots")
        self._live = Live(self._spinner, console=self._console, transient=True, refresh_per_second=2)
        self._started = time.monotonic()
        self._last_line = -float("inf") if verbose else self._started
        self._first_step: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)
        if not self.verbose:
            self._last_line = time.monotonic()

    def status(self, text: str) -> None:
        now = time.monotonic()
        text = f"[{_duration(now - self._started)}] {text}"
        if self._console.is_terminal:
            self._spinner.update(text=Text(printable(text)))
        elif now - self._last_line >= (_SECONDS_BETWEEN_LINES if self.verbose else _LONGEST_SILENCE):
            self._last_line = now
            self.say(text)

    def progress(self, text: str, done: int, total: int) -> None:
        """Show that `done` of `total` steps are over, with the time left estimated from this process's steps."""
        began, done_before = self._first_step = self._first_step or (time.monotonic(), done)
        text = f"{text} ({done / total:.0%}"
        if done > done_before:
            text += f", {_duration((time.monotonic() - began) / (done - done_before) * (total - done))} left"
        self.status(f"{text})")

    def stage(self, rows: Sequence[Row], summary: Mapping[str, float] | None = None) -> None:
        """Show one stage's evaluation, with the round's training averages below it."""
        hook_rows, rows = [row for row in rows if "hook" in row], [row for row in rows if "hook" not in row]
        if rows:
            self._game_table(rows, summary)
        if hook_rows:
            self.table(f"{stage_name(hook_rows[0]).capitalize()}: hooks", stage_table(hook_rows))

    def stage_line(self, rows: Sequence[Row], info: Row) -> None:
        """Show a stage in one line: each policy's headline metric, and the hooks' metrics."""
        shown = [*tables.headline_rows(rows, info), *(row for row in rows if "hook" in row)][:_METRICS_PER_LINE]
        if shown:
            figures = ", ".join(f"{row['policy']} {row['metric']} {figure(row)}" for row in shown)
            when = stage_name(shown[0]).capitalize()
            if "phase" in shown[0]:
                when += f", against each other after the phase {shown[0]['phase']}"
            self.say(f"[{_duration(time.monotonic() - self._started)}] {when}: {figures}")

    def _game_table(self, rows: Sequence[Row], summary: Mapping[str, float] | None) -> None:
        table = stage_table(rows)
        for metric in _TRAINING_METRICS:
            values = [(summary or {}).get(f"train/{policy}/{metric}") for policy in table.header[1:]]
            if any(value if metric.startswith("tokens") else value is not None for value in values):
                table.lines.append([f"training {metric}", *("" if v is None else _number(v) for v in values)])
        opponents = ", ".join(dict.fromkeys(row["opponent"] for row in rows))
        self.table(f"{stage_name(rows[0]).capitalize()}: {sample_size(rows)} against {opponents}", table)

    def closing(self, run: RunFolder, verdict: str) -> None:
        """Print the final tables, then the verdict and the next steps, so that the tail of a log holds both."""
        info = run.info()
        if info["command"] == "train":
            metrics = run.metrics
            training = tables.training_tables(metrics) if self.verbose else ()
            for title, table in (*training, *tables.hook_tables(metrics)):
                self.table(title, table)
            if self.verbose:
                self.table(info["setting"], tables.history_table(metrics, info))
        self.say(f"\n{verdict}")
        if best := info.get("best"):
            folders = (run.handed_over(name).relative_to(run.path) for name in best)
            self.say(f"Best on validation: {', '.join(map(str, folders))}")
        self.say(f"Finished in {_duration(time.monotonic() - self._started)}. Everything is in {run.path}")
        self.say(f"Open its report.html, or follow a match with: selfplay show {shlex.quote(str(run.path))}")

    def table(self, title: str, table: Table) -> None:
        if table.lines:
            shown = RichTable(*map(printable, table.header), box=box.SIMPLE_HEAD)
            for line in table.lines:
                shown.add_row(*map(printable, line))
            self.say(f"\n{title}")
            self._console.print(shown)


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e13))))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"
