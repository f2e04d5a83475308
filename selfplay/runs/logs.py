"""A run's logs hold one JSON object a line. They are read, and repaired before a run goes on, through this module."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from selfplay.runs.files import flush_to_disk

log = logging.getLogger(__name__)

Row = dict[str, Any]

POSITION = ("kind", "stage", "round", "phase", "step", "policy", "level")
"""These keys of a `train` row say where it belongs. All its others are numbers."""

OUTDATED = {"kind": "outdated"}
"""The game's held-out figures above this line were taken under other rules or another reward."""

_NUMBER = (int, float)
_STAGE = {"stage": str, "round": int, "policy": str}
_ESTIMATE = {"opponent": str, "metric": str, "mean": _NUMBER, "low": _NUMBER, "high": _NUMBER, "games": int}
_EPISODE = {"seed": int, "ending": dict, "details": dict} | dict.fromkeys(
    ("roles", "players", "rewards", "unreadable", "turns"), list
)
_TURN = {"seat": int, "role": str, "messages": list, "reply": str}
_EVENT = {"turn": int, "text": str}


def read_rows(file: Path) -> Iterator[Row]:
    """Yield the rows that are whole, and then warn of the lines that are not."""
    if not file.exists():
        return
    damaged = []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if (row := _parsed(file, line)) is not None:
                yield row
            elif line.strip():
                damaged.append(number)
    if damaged:
        more = f", and so are {len(damaged) - 1:,} more" * (len(damaged) > 1)
        log.warning("warning: %s, line %d is damaged and left out%s", file, damaged[0], more)


def rewind_log(run_path: Path, name: str, size: int) -> bool:
    """Cut a log back to the `size` that it had at a checkpoint, and return whether it needed repair."""
    file = run_path / name
    if _is_whole(file, size):
        os.truncate(file, size)
        return False
    shutil.copy2(file, original := place_for_damaged(run_path, file))
    flush_to_disk(original)
    partial, kept = file.with_name(f".{file.name}.partial"), 0
    with partial.open("wb") as repaired:
        # Written again as the run wrote them, rows have their old lengths, so the checkpoint's end is found again.
        for row in read_rows(file):
            if kept + len(line := f"{json.dumps(row)}\n".encode()) > size:
                break
            kept += repaired.write(line)
    flush_to_disk(partial)
    partial.replace(file)
    lost = f"{size - kept:,} bytes of it are lost" if kept < size else "nothing is lost"
    log.warning("warning: %s was damaged and is repaired; %s. The original is kept as %s", file, lost, original)
    return True


def place_for_damaged(run_path: Path, path: Path) -> Path:
    """Return an unused path in the run's `damaged` folder, where nothing is ever read or removed."""
    (folder := run_path / "damaged").mkdir(exist_ok=True)
    name = "-".join(path.relative_to(run_path).parts)
    return next(place for n in count(1) if not (place := folder / f"{name}{f'.{n}' * (n > 1)}").exists())


def _is_whole(file: Path, size: int) -> bool:
    with file.open("rb") as lines:
        while lines.tell() < size:
            if not (line := lines.readline()).endswith(b"}\n") or line[:1] != b"{" or _parsed(file, line) is None:
                return False
        return lines.tell() == size


def _parsed(file: Path, line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and _belongs_in(file, row) else None


def _belongs_in(file: Path, row: Row) -> bool:
    if row == OUTDATED:
        return file.parent.name != "episodes"
    if file.name == "metrics.jsonl":
        if row.get("kind") in ("eval", "phase"):
            return _has(row, _STAGE | _ESTIMATE)
        place = _STAGE | {"step": int} | ({"phase": str} if row.get("stage") == "round" else {})
        figures = dict.fromkeys(row.keys() - POSITION, _NUMBER)
        return row.get("kind") == "train" and _has(row, place | figures)
    if file.parent.name == "episodes":
        return _has(row, _EPISODE) and _all_have(row["turns"], _TURN) and _all_have(row.get("events", []), _EVENT)
    if file.parent.name == "held_out":
        return _has(row, _STAGE | {"metrics": dict})
    return bool(row)


def _all_have(rows: object, types: Mapping[str, Any]) -> bool:
    return isinstance(rows, list) and all(isinstance(row, dict) and _has(row, types) for row in rows)


def _has(row: Row, types: Mapping[str, Any]) -> bool:
    return all(isinstance(row.get(key), kind) for key, kind in types.items())
