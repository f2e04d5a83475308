"""Reads a run's JSON Lines logs, and repairs them before the run continues."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, create_model

from selfplay.runs.files import flush_to_disk

log = logging.getLogger(__name__)

Row = dict[str, Any]

POSITION = ("kind", "stage", "round", "phase", "step", "policy", "level")
"""The keys that place a `train` row in the run. All its others are metrics."""

OUTDATED = {"kind": "outdated"}
"""Marks the game's evaluation metrics above it as measured under other rules or another reward."""


def _model(base: Any = None, **required: Any) -> Any:
    """Make a model of the fields that a row's readers rely on."""
    fields: dict[str, Any] = {name: (kind, ...) for name, kind in required.items()}
    return create_model("Row", __base__=base, __cls_kwargs__={"strict": True, "defer_build": True}, **fields)


_STAGE = _model(stage=str, round=int, policy=str)
_EVALUATION = _model(_STAGE, opponent=str, metric=str, mean=float, low=float, high=float, games=int)
_TRAINING = _model(_STAGE, kind=Literal["train"], step=int)
_ROUND = _model(_TRAINING, phase=str)
_FIGURES = TypeAdapter(list[float | bool], config=ConfigDict(strict=True))
_HELD_OUT = _model(_STAGE, metrics=dict)
_TURN: Any = _model(seat=int, role=str, messages=list, reply=str)
_EVENT: Any = _model(turn=int, text=str)
_SEATS = _model(roles=list, players=list, rewards=list, unreadable=list)
_EPISODE = _model(_SEATS, seed=int, ending=dict, details=dict, turns=list[_TURN], events=list[_EVENT])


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
        more = f", and so are {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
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
            line = f"{json.dumps(row)}\n".encode()
            if kept + len(line) > size:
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
    places = (folder / (name if n == 1 else f"{name}.{n}") for n in count(1))
    return next(place for place in places if not place.exists())


def _is_whole(file: Path, size: int) -> bool:
    with file.open("rb") as lines:
        while lines.tell() < size:
            if not (line := lines.readline()).endswith(b"}\n") or line[:1] != b"{" or _parsed(file, line) is None:
                return False
        return lines.tell() == size


def _parsed(file: Path, line: bytes) -> Row | None:
    with suppress(ValueError, RecursionError):  # pydantic raises ValueErrors too
        if isinstance(row := json.loads(line), dict) and row:
            _validate(file, row)
            return row
    return None


def _validate(file: Path, row: Row) -> None:
    if file.parent.name == "episodes":
        _EPISODE.model_validate({"events": []} | row)
    elif row == OUTDATED:
        return
    elif file.parent.name == "held_out":
        _HELD_OUT.model_validate(row)
    elif file.name == "metrics.jsonl" and row.get("kind") in ("eval", "phase"):
        _EVALUATION.model_validate(row)
    elif file.name == "metrics.jsonl":
        (_ROUND if row.get("stage") == "round" else _TRAINING).model_validate(row)
        _FIGURES.validate_python([row[key] for key in row.keys() - POSITION])
