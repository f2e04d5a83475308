"""Terminal output: lines of progress, a live status line on a screen, and tables of metrics."""

import shlex
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from threading import Event, Thread
from typing import Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table as RichTable
from rich.text import Text

from selfplay.results import tables
from selfplay.results.log_file import LogFile
from selfplay.results.tables import Table, figure, had_opponents, sample_size, stage_name, stage_table
from selfplay.runs.folder import Row, RunFolder
from selfplay.support.terminal import printable

SECONDS_BETWEEN_STEP_LINES, LONGEST_SILENCE = 5, 30
_METRICS_PER_LINE = 6
_TRAINING_METRICS = ("reward", "entropy", "kl", "clip_share", "no_signal_share", "tokens_per_second", "tokens_saved")


class Display:
    def __init__(self, quiet: bool = False, verbose: bool = True, log_file: Path | None = None) -> None:
        """`log_file` gets a copy of all that is shown, even if the display is `quiet`."""
        self.verbose = verbose
        self._console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 120
        self._log = LogFile(log_file) if log_file else None
        self._spinner = Spinner("dots")
        self._live = Live(self._spinner, console=self._console, transient=True, refresh_per_second=2)
        self._started = self._last_said = time.monotonic()
        self._last_step = -float("inf")
        self._activity: tuple[str, float, float | None] | None = None
        self._closed = Event()
        self._heartbeat = Thread(target=self._break_silences, daemon=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        if self._log:
            self._log.start()
        self._heartbeat.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._heartbeat.join()
        if self._log:
            self._log.stop()
        self._live.stop()

    def say(self, text: str) -> None:
        encoding = self._console.encoding  # a file's may lack characters that a model writes
        self._last_said = time.monotonic()
        if self._log:
            self._log.write(text)
        self._console.print(printable(text).encode(encoding, "backslashreplace").decode(encoding), soft_wrap=True)

    def _stamped(self, text: str) -> str:
        return f"[{duration(time.monotonic() - self._started)}] {text}"

    def status(self, text: str, expected_seconds: float | None = None) -> None:
        """Name what is being done now. It gets a line of its own only if it takes long."""
        self._activity = text, time.monotonic(), expected_seconds
        self._spinner.update(text=Text(printable(self._stamped(text))))

    def _break_silences(self) -> None:
        """Runs in a thread, since one batch of an evaluation can take minutes."""
        while not self._closed.wait(LONGEST_SILENCE / 10):
            if self._activity and time.monotonic() - self._last_said >= LONGEST_SILENCE:
                text, began, expected = self._activity
                spent = time.monotonic() - began
                left = f", about {duration(expected - spent)} more" if expected and expected > spent else ""
                self.say(self._stamped(f"{text} ({duration(spent)} so far{left})"))

    def step_line(self, text: str) -> bool:
        """Show a step's line unless another was just shown, and return whether it was."""
        if time.monotonic() - self._last_step < SECONDS_BETWEEN_STEP_LINES:
            return False
        self._last_step = time.monotonic()
        self.say(self._stamped(text))
        return True

    def stage(self, rows: Sequence[Row], info: Row, summary: Mapping[str, float] | None = None) -> None:
        """Show one stage's evaluation, with the round's training averages below it."""
        hook_rows, rows = [row for row in rows if "hook" in row], [row for row in rows if "hook" not in row]
        if rows:
            self._game_table(rows, info, summary)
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
            self.say(self._stamped(f"{when}: {figures}"))

    def _game_table(self, rows: Sequence[Row], info: Row, summary: Mapping[str, float] | None) -> None:
        table = stage_table(rows)
        for metric in _TRAINING_METRICS:
            values = [(summary or {}).get(f"train/{policy}/{metric}") for policy in table.header[1:]]
            if any(value if metric.startswith("tokens") else value is not None for value in values):
                table.lines.append([f"training {metric}", *("" if v is None else _number(v) for v in values)])
        opponents = ", ".join(dict.fromkeys(row["opponent"] for row in rows if had_opponents(info, rows, row)))
        against = f" against {opponents}" if opponents else ""
        self.table(f"{stage_name(rows[0]).capitalize()}: {sample_size(rows)}{against}", table)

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
        self.say(f"Finished in {duration(time.monotonic() - self._started)}. Everything is in {run.path}")
        self.say(f"Open its report.html, or follow a match with: selfplay show {shlex.quote(str(run.path))}")

    def table(self, title: str, table: Table) -> None:
        if table.lines:
            shown = RichTable(*map(printable, table.header), box=box.SIMPLE_HEAD)
            for line in table.lines:
                shown.add_row(*map(printable, line))
            self.say(f"\n{title}")
            self._console.print(shown)
            if self._log:
                self._log.write("\n".join(" | ".join(line) for line in (table.header, *table.lines)))


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e13))))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"
