"""Loads a run's cross-play table, and notes whether it is partial, stale or shows cycling."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from selfplay.evaluation.crossplay import Cells, Entry, as_gains, regressions
from selfplay.evaluation.intervals import Estimate
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.records import lower_is_better

_LABEL = re.compile(r"(?:run (\d{1,9}) )?(?:round (\d{1,9})|frozen)")


def crossplay_rows(run: RunFolder) -> list[Row]:
    return read_table(run.path / "crossplay" / "table.csv")


def read_table(file: Path) -> list[Row]:
    if not file.exists():
        return []
    with file.open(newline="", encoding="utf-8", errors="replace") as lines:
        return [row for row in csv.DictReader(lines) if None not in row.values() and row.get("games")]


def crossplay_notes(run: RunFolder, rows: Sequence[Row]) -> Iterator[str]:
    cells: Cells = {}
    for row in rows:
        with suppress(KeyError, ValueError):
            mean, low, high = (float(row[key]) for key in ("mean", "low", "high"))
            cells[_entry(row["player"]), _entry(row["opponent"])] = Estimate(mean, low, high, int(row["games"]))
    entries = {entry for pair in cells for entry in pair}
    played = [entry.round for entry in entries if entry.run == 1 and not entry.frozen]
    if not played:
        return
    snapshots = run.snapshot_rounds()
    unplayed = sum(number < max(played) and number not in played for number in snapshots)
    full_size = 1
    for side in zip(*cells, strict=True):
        frozen = {entry.run for entry in side if entry.frozen}
        rounds = sum(not entry.frozen and entry.run not in frozen for entry in entries)
        full_size *= len(frozen) + rounds + (0 if 1 in frozen else unplayed)
    if len(cells) < full_size:
        yield f"The table is partial: {len(cells)} of {full_size} cells. Repeat `selfplay crossplay` to add the rest."
    if (done := max(snapshots, default=0)) > max(played):
        yield f"The table is stale: it ends at round {max(played)}, and the run has reached round {done}."
    is_lower_better = lower_is_better(run.info(), {"policy": rows[0].get("side"), "metric": rows[0].get("metric", "")})
    if cycling := describe_cycling(as_gains(cells, is_lower_better)):
        yield cycling


def describe_cycling(cells: Cells) -> str | None:
    if not (found := regressions(cells)):
        return None
    earlier, later, opponent = found[-1]
    example = f"{later.label} does worse than {earlier.label} against {opponent.label}"
    return f"Signs of cycling in {len(found)} places, beyond chance: for one, {example}."


def _entry(label: str) -> Entry:
    if not (found := _LABEL.fullmatch(label)):
        raise ValueError(label)
    return Entry(label, int(found[1] or 1), int(found[2] or 0), digest="", frozen=not found[2])
