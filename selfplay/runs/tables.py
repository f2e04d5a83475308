"""Evaluation rows arranged for people, the same in the terminal and the report."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from selfplay.runs.folder import Row


class Table(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def stage_name(row: Row) -> str:
    return f"round {row['round']}" if row["stage"] == "round" else row["stage"].replace("_", " ")


def figure(row: Row) -> str:
    if not row["games"]:
        return f"{row['mean']:.4f} (exact)"
    if row["metric"].endswith("_rate") or row["metric"].startswith("ending_"):
        return f"{row['mean']:.1%} ({100 * row['low']:.1f}-{100 * row['high']:.1f})"
    return f"{row['mean']:.3f} ({row['low']:.3f} to {row['high']:.3f})"


def _table(corner: str, cells: Iterable[tuple[str, str, str]]) -> Table:
    values = {(line, column): text for line, column, text in cells}
    lines, columns = (list(dict.fromkeys(key[axis] for key in values)) for axis in (0, 1))
    return Table(
        [corner, *columns], [[line, *(values.get((line, column), "") for column in columns)] for line in lines]
    )


def stage_table(rows: Sequence[Row]) -> Table:
    """One stage: a line for each metric and a column for each policy."""
    return _table("metric (95% interval)", ((row["metric"], row["policy"], figure(row)) for row in rows))


def history_table(rows: Sequence[Row], headline: str) -> Table:
    """The headline metric of each stage, below the reference bot's."""
    evaluated = [row for row in rows if row["kind"] == "eval"]
    if not any(row["metric"] == headline for row in evaluated):  # an exact measure, in a run against frozen players
        headline = "return"
    bot = [("reference bot", row["policy"], figure(row)) for row in evaluated if row["metric"] == f"bot_{headline}"]
    own = [(stage_name(row), row["policy"], figure(row)) for row in evaluated if row["metric"] == headline]
    return _table(f"{headline} (95% interval)", bot + own)
