"""Evaluation rows arranged for people, the same in the terminal and the report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from selfplay.runs.folder import Row


class Table(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def stage_name(row: Row) -> str:
    return f"round {row['round']}" if row["stage"] == "round" else row["stage"].replace("_", " ")


def is_percentage(metric: str) -> bool:
    return metric.endswith("_rate") or metric.startswith("ending_")


def percentage(mean: float, low: float, high: float) -> str:
    to = " to " if low < 0 else "-"  # a difference of two rates
    return f"{mean:.1%} ({100 * low:.1f}{to}{100 * high:.1f})"


def figure(row: Row) -> str:
    if not row["games"]:
        return f"{row['mean']:.4f} (exact)"
    if is_percentage(row["metric"]):
        return percentage(row["mean"], row["low"], row["high"])
    return f"{row['mean']:.3f} ({row['low']:.3f} to {row['high']:.3f})"


def _table(corner: str, cells: Iterable[tuple[str, str, str]]) -> Table:
    values = {(line, column): text for line, column, text in cells}
    lines, columns = (list(dict.fromkeys(key[axis] for key in values)) for axis in (0, 1))
    return Table(
        [corner, *columns], [[line, *(values.get((line, column), "") for column in columns)] for line in lines]
    )


def stage_table(rows: Sequence[Row]) -> Table:
    """One stage: a line for each metric and a column for each policy."""
    return _table(
        "metric (95% interval)", ((r["metric"], r["policy"], figure(r)) for r in rows if "/" not in r["metric"])
    )


def headline_of(rows: Sequence[Row], headline: str) -> str:
    """An exact measure is not taken in a run against frozen players."""
    return headline if any(row.get("metric") == headline for row in rows) else "return"


def history_table(rows: Sequence[Row], headline: str) -> Table:
    """The headline metric of each stage, below the reference bot's."""
    evaluated = [row for row in rows if row["kind"] == "eval"]
    headline = headline_of(evaluated, headline)
    bot = [("reference bot", row["policy"], figure(row)) for row in evaluated if row["metric"] == f"bot_{headline}"]
    own = [(stage_name(row), row["policy"], figure(row)) for row in evaluated if row["metric"] == headline]
    return _table(f"{headline} (95% interval)", bot + own)


def _game_curves(rows: Iterable[Row]) -> dict[tuple[str, str], list[float]]:
    """By policy and name, each step's value of the game's own metrics and of a tabular policy's parameters."""
    curves = defaultdict(list)
    for row in rows:
        for key in row if row["kind"] == "train" else ():
            if key.startswith(("game/", "parameter/")):
                curves[row["policy"], key.partition("/")[2]].append(row[key])
    return curves


def early_and_late(rows: Iterable[Row]) -> Iterator[tuple[str, Table]]:
    """Means over the first and the last tenth of training. Metrics named `table/row/column` form a table each."""
    cells = defaultdict(list)
    for (policy, name), values in _game_curves(rows).items():
        tenth = max(1, len(values) // 10)
        early, late = (f"{fmean(part):.3f}" for part in (values[:tenth], values[-tenth:]))
        if name.count("/") == 2:
            title, line, column = name.split("/")
            cells[f"{policy}: {title}, early and late in training"].append((line, column, f"{early} -> {late}"))
        else:
            cells[f"{policy} in training"] += [(name, "early", early), (name, "late", late)]
    return ((title, _table("", own)) for title, own in cells.items())
