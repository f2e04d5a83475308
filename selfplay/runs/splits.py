"""Writes and reads `split.json`, so that no later command tests a run's weights on its training rows."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.core.seeds import Split, fingerprint
from selfplay.runs.files import absolute, exists, write_text
from selfplay.runs.folder import RunFolder, names_a_run, run_and_snapshot, run_holding
from selfplay.runs.migrations import split_records
from selfplay.runs.places import data_places
from selfplay.support.errors import SelfplayError

SPLIT_FILE = "split.json"

Record = dict[str, Any]


class _Source(Options):
    data: str
    places: tuple[str, ...] = ()
    """Fingerprints of the data file's absolute paths, by which it is recognised from any working folder."""


class _Split(_Source):
    columns: list[str]
    shown: list[str]
    train: list[str]
    validation: list[str]
    test: list[str]
    wordings: dict[Split, list[Annotated[str, Field(pattern=r"^\w+:\d{1,9}:\w+$")]]]


class _Tested(_Source):
    """All that is known of a run without `split.json`."""

    run: str
    tested: list[str]


class _File(Options):
    own: _Split | _Tested
    inherited: list[_Split | _Tested]


def keep_splits(game: Game, specs: Iterable[object], continued: Path | None = None) -> list[Record]:
    """Hold the game to the splits of the runs that `specs` name, and return their records.

    A run that is continued goes by the records with which it began.
    """
    if not game.splits_rows:
        return []
    if continued and names_a_run(str(continued)) and (run := RunFolder(continued.expanduser())).has_begun:
        records = _stored(run)[1:]
    else:
        records = [record for run in dict.fromkeys(_runs(specs)) for record in _stored(run)]
    game.keep_splits(records)
    return records


def write_split(run: RunFolder, game: Game, inherited: Sequence[Mapping[str, Any]]) -> None:
    if game.splits_rows and not (run.has_begun and (run.path / SPLIT_FILE).exists()):
        write_text(run.path / SPLIT_FILE, json.dumps({"own": game.split_record(), "inherited": inherited}))


def export_split(run: RunFolder, folder: Path) -> None:
    """Give an exported adapter the run's records, without their paths."""
    if records := _stored(run):
        first, *inherited = (record | dict.fromkeys(record.keys() & {"data", "run"}, "") for record in records)
        write_text(folder / SPLIT_FILE, json.dumps({"own": first, "inherited": inherited}))


def columns_of(run: RunFolder) -> list[str]:
    """Return the columns of the run's rows, if it has recorded them."""
    return _stored(run)[0].get("columns", []) if (run.path / SPLIT_FILE).exists() else []


def _runs(specs: Iterable[object]) -> Iterator[RunFolder]:
    for spec in map(str, filter(None, specs)):
        if names_a_run(spec):
            yield RunFolder(run_and_snapshot(spec)[0])
        elif exists(absolute(spec) / "adapter_config.json") and exists(absolute(spec) / SPLIT_FILE):  # an export
            yield RunFolder(absolute(spec))
        elif exists(absolute(spec), as_folder=True) and (run := run_holding(Path(spec))):
            yield run


def _stored(run: RunFolder) -> list[Record]:
    """Return the run's record, then those of the runs that it started from."""
    if (run.path / SPLIT_FILE).exists():
        stored = run.read_json(SPLIT_FILE)
        try:
            _File.read(stored)
        except SelfplayError as error:
            raise SelfplayError(f"{run.path / SPLIT_FILE} is damaged: {str(error).splitlines()[0]:.200}") from None
        records = [stored["own"], *stored["inherited"]]
    else:
        records = split_records(run.path, run.config()["env"], run.records())
    if records and names_a_run(str(run)):
        records[0]["places"] = sorted(fingerprint(str(place)) for place in data_places(run))
    return records
