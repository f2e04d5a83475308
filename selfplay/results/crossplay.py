"""Loads a run's cross-play table, and says whether later rounds are better and whether the table is whole."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from selfplay.evaluation.crossplay import Cells, Entry, as_gains, regressions
from selfplay.evaluation.intervals import Estimate
from selfplay.results.tables import is_percentage
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.records import lower_is_better

AXES_FILE = "axes.json"
"""It names the other sides and every row and column of the table, also those of which no cell has been played."""
_LABEL = re.compile(r"(?:run (\d{1,9}) )?(?:round (\d{1,9})|frozen)")


class Crossplay(NamedTuple):
    findings: list[str]
    warnings: list[str]
    caption: str
    map: Row


class _Table(NamedTuple):
    cells: Cells
    players: list[Entry]
    opponents: list[Entry]
    side: str
    others: str
    metric: str
    lower_is_better: bool


def read_table(file: Path) -> list[Row]:
    if not file.exists():
        return []
    with file.open(newline="", encoding="utf-8", errors="replace") as lines:
        return [row for row in csv.DictReader(lines) if None not in row.values() and row.get("games")]


def crossplay_of(run: RunFolder) -> Crossplay | None:
    if (table := _load(run)) is None:
        return None
    cells, players, opponents, side, others, metric, _ = table
    grid = [[cells.get((player, opponent)) for opponent in opponents] for player in players]
    drawn = {
        "side": side,
        "others": others,
        "metric": metric,
        "players": [entry.label for entry in players],
        "opponents": [entry.label for entry in opponents],
        "cells": [[cell and [round(value, 5) for value in cell] for cell in row] for row in grid],
    }
    return Crossplay(
        [*_progress(table, True), *_progress(table, False)], list(_warnings(run, table)), _caption(table), drawn
    )


def _load(run: RunFolder) -> _Table | None:
    rows = read_table(run.path / "crossplay" / "table.csv")
    cells: Cells = {}
    for row in rows:
        with suppress(KeyError, ValueError):
            mean, low, high = (float(row[key]) for key in ("mean", "low", "high"))
            cells[_entry(row["player"]), _entry(row["opponent"])] = Estimate(mean, low, high, int(row["games"]))
    if not cells:
        return None
    side, metric = rows[0].get("side", ""), rows[0].get("metric", "")
    players, opponents = (set(entries) for entries in zip(*cells, strict=True))
    try:
        axes = json.loads((run.path / "crossplay" / AXES_FILE).read_bytes())
        players, opponents = (
            players | set(map(_entry, axes["players"])),
            opponents | set(map(_entry, axes["opponents"])),
        )
        others = ", ".join(axes["others"])
    except (OSError, ValueError, KeyError, TypeError):  # an earlier release wrote no such file
        players, opponents = (_with_unplayed(entries, players | opponents, run) for entries in (players, opponents))
        others = "its opponents"
    is_lower_better = lower_is_better(run.info(), {"policy": side, "metric": metric})
    return _Table(cells, _in_order(players), _in_order(opponents), side, others, metric, is_lower_better)


def _with_unplayed(entries: set[Entry], known: set[Entry], run: RunFolder) -> set[Entry]:
    """Add to one side the rounds that only the other has played, and this run's rounds between those played."""
    played = [entry for entry in known if entry.run == 1 and not entry.frozen]
    prefix = played[0].label.partition("round")[0] if played else ""
    last = max((entry.round for entry in played), default=0)
    between = {_entry(f"{prefix}round {number}") for number in run.snapshot_rounds() if number < last}
    frozen = {entry.run for entry in entries if entry.frozen}
    return entries | {entry for entry in known | between if not entry.frozen and entry.run not in frozen}


def _in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (entry.run, entry.round))


def _progress(table: _Table, as_row: bool) -> Iterator[str]:
    """Set each run's last round against its first, over the opponents that both have met.

    All cells are played on the same deals, so averaging them is not taken to narrow their intervals.
    """
    cells = {pair if as_row else pair[::-1]: estimate for pair, estimate in table.cells.items()}
    name, other = (table.side, table.others) if as_row else (table.others, table.side)
    for number in sorted({entry.run for entry, _ in cells}):
        first, *later = _in_order({entry for entry, _ in cells if entry.run == number})
        if not later:
            continue
        if not (met := [opponent for entry, opponent in cells if entry == first and (later[-1], opponent) in cells]):
            continue
        old, new = (_average([cells[entry, opponent] for opponent in met]) for entry in (first, later[-1]))
        lower, higher = sorted((old, new))
        if higher.mean - lower.mean <= math.hypot(higher.mean - higher.low, lower.high - lower.mean) + 1e-9:
            claim = f"no difference shown between {later[-1].label} and {first.label}"
        else:
            is_better = (new.mean > old.mean) == (as_row != table.lower_is_better)
            claim = f"{later[-1].label} is {'better' if is_better else 'worse'} than {first.label}"
        spec = ".1%" if is_percentage(table.metric) else ".3f"
        basis = f"{len(met)} {'version' if len(met) == 1 else 'versions'} of {other}"
        basis += f", in {new.games:,} matches each" if new.games else ", exactly"
        figures = f"{new.mean:{spec}} against {old.mean:{spec}}"
        yield f"{name}: {claim}. The {table.metric} of {table.side} is {figures} (both met {basis})."


def _average(estimates: Sequence[Estimate]) -> Estimate:
    means, lows, highs, games = zip(*estimates, strict=True)
    return Estimate(fmean(means), fmean(lows), fmean(highs), sum(games))


def _caption(table: _Table) -> str:
    fewest, most = (pick(cell.games for cell in table.cells.values()) for pick in (min, max))
    count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    basis = f"over {count} held-out {'match' if most == 1 else 'matches'}" if most else "computed exactly"
    direction = "lower" if table.lower_is_better else "higher"
    return (
        f"Rows are {table.side} and columns are {table.others}. A cell is the {table.metric} of {table.side}, {basis}; "
        f"{direction} is better for {table.side}. crossplay/table.csv has every cell with its interval."
    )


def _warnings(run: RunFolder, table: _Table) -> Iterator[str]:
    if (played := len(table.cells)) < (size := len(table.players) * len(table.opponents)):
        yield f"The table is partial: {played} of {size} cells. Repeat `selfplay crossplay` to add the rest."
    rounds = [entry.round for entry in (*table.players, *table.opponents) if entry.run == 1 and not entry.frozen]
    if rounds and (done := max(run.snapshot_rounds(), default=0)) > max(rounds):
        yield f"The table is stale: it ends at round {max(rounds)}, and the run has reached round {done}."
    if cycling := describe_cycling(as_gains(table.cells, table.lower_is_better), table.side, table.others):
        yield cycling


def describe_cycling(gains: Cells, side: str, others: str) -> str | None:
    if not (found := regressions(gains)):
        return None
    earlier, later, opponent = found[-1]
    as_row = {pair: gains[pair] for pair in ((earlier, opponent), (later, opponent)) if pair in gains}
    name, other = (side, others) if regressions(as_row) else (others, side)
    example = f"as {name}, {later.label} does worse than {earlier.label} against {opponent.label} of {other}"
    places = "1 place" if len(found) == 1 else f"{len(found)} places"
    return f"Signs of cycling in {places}, beyond chance: {example}."


def _entry(label: str) -> Entry:
    if not (found := _LABEL.fullmatch(label)):
        raise ValueError(label)
    return Entry(label, int(found[1] or 1), int(found[2] or 0), digest="", frozen=not found[2])
