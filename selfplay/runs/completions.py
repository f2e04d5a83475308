"""The table of every reply in a conversation game: its columns, its Parquet files, and how they are read."""

import logging
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from selfplay.runs.folder import RunFolder
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyarrow import Schema, Table

log = logging.getLogger(__name__)

FOLDER = "completions"
TRAINING = "train"
OUTDATED = "outdated"
"""An empty file with this label cancels the held-out files before it, which other rules have scored."""

_TOOL_FIELDS = ("tool_calls", "name", "tool_call_id")
_NAME = re.compile(r"(\d+)-(\d+)-(train|outdated|start|warm_start|evaluate|round-\d+(?:-phase)?)(?:\.parquet)?")


@cache
def schema(*parts: str) -> "Schema":
    """A row is one reply. A file that lacks a column, or a field of a message, reads as null there."""
    import pyarrow as pa

    text, number, real, flag = pa.string(), pa.int64(), pa.float64(), pa.bool_()
    messages = pa.list_(pa.struct(dict.fromkeys(("role", "content", *_TOOL_FIELDS), text)))
    return pa.schema(
        {
            "episode": number,  # counts the run's matches, whose replies lie together in the order of play
            "turn": number,
            "stage": text,
            "round": number,
            "phase": text,  # in a held-out match, the phase after which the policies met each other
            "step": number,
            "split": text,
            "play": text,
            "deal": number,  # the group in a training step, and the `match` of a held-out record
            "case": text,
            "source": text,
            "row": text,
            "text": text,
            "attempt": number,
            "suite": text,
            "role": text,
            "player": text,
            "evaluated": flag,
            "prompt": messages,
            "reply": text,
            "tool_calls": text,  # as JSON, like those of a message
            "unseen_results": messages,  # of a seat's last calls, which no later prompt holds
            "reasoning": text,
            "tokens": number,
            "reward": real,
            **dict.fromkeys(parts, real),  # each part of the reward, before its weight
            "advantage": real,
            "metrics": pa.map_(text, real),
            "cut": flag,
            "unreadable": flag,
            "failed": flag,
            "failure": text,
            "ending": text,
        }
    )


class Shard(NamedTuple):
    """A file that holds the episodes from `first` up to `end`."""

    first: int
    end: int
    label: str
    """`train`, or a held-out stage such as `start`, `round-0003` or `round-0003-phase`."""

    def path(self, run_path: Path) -> Path:
        suffix = "" if self.label == OUTDATED else ".parquet"
        return run_path / FOLDER / f"{self.first:09d}-{self.end:09d}-{self.label}{suffix}"

    @property
    def stage(self) -> str:
        return self.label.removesuffix("-phase")


def shards_on_disk(run_path: Path) -> list[Shard]:
    """List the files in the order of play. A merged one comes before those that it replaces."""
    names = (_NAME.fullmatch(file.name) for file in (run_path / FOLDER).glob("*"))
    named = {Shard(int(name[1]), int(name[2]), name[3]) for name in names if name}
    found = [shard for shard in named if shard.path(run_path).is_file()]
    return sorted(found, key=lambda shard: (shard.first, shard.label != OUTDATED, -shard.end))


def current(shards: Iterable[Shard]) -> list[Shard]:
    """Leave out what is outdated, and what a kill has left behind of a merge."""
    kept: list[Shard] = []
    for shard in shards:
        if shard.label == OUTDATED:
            kept = [earlier for earlier in kept if earlier.label == TRAINING]
        elif not kept or shard.first >= kept[-1].end:
            kept.append(shard)
    return kept


class Completions:
    """A run's table, which is read a file and a few columns at a time, since it may not fit into memory."""

    def __init__(self, run: RunFolder) -> None:
        self.run, self.info = run, run.info()
        self.shards = current(shards_on_disk(run.path))

    @property
    def is_trimmed(self) -> bool:
        """Whether files were removed to stay within the cap."""
        return bool(self.info.get("completions_removed"))

    def require(self) -> None:
        """Say why, if there is no table."""
        if self.shards:
            return
        if "keeps_completions" not in self.info:
            why = "it was made before they were kept. `selfplay evaluate` on it keeps those of held-out matches"
        elif not self.info["keeps_completions"]:
            why = "only conversation games, such as task and duel, keep them"
        elif self.is_trimmed or not self.run.config()["keep_completions_mb"]:
            why = "keep_completions_mb left no room for them"
        else:
            why = "it has none yet"
        raise SelfplayError(f"{self.run.path} has no table of completions: {why}")

    def stages(self) -> list[str]:
        """List the stages whose held-out matches are kept, from the first to the last."""
        labels = {shard.label for shard in self.shards if shard.label == shard.stage != TRAINING}
        return sorted(labels, key=lambda label: (label.startswith("round"), len(label), label))

    def read(self, shard: Shard, columns: Sequence[str] | None = None) -> "Table":
        """Read a file's columns, by default all. One that is damaged is named, and reads as empty."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        fields = schema(*self.info["reward_components"])
        wanted = pa.schema([field for field in fields if columns is None or field.name in columns])
        try:
            with pq.ParquetFile(shard.path(self.run.path), page_checksum_verification=True) as file:
                table = file.read(wanted.names, use_threads=False)
            for name in set(wanted.names) - set(table.column_names):
                table = table.append_column(name, pa.nulls(len(table), wanted.field(name).type))
            return table.select(wanted.names).cast(wanted)
        except (OSError, ValueError, pa.ArrowException) as error:
            log.warning("warning: %s cannot be read and is left out: %.200s", shard.path(self.run.path), error)
            return wanted.empty_table()

    def frame(self) -> "DataFrame":
        """Return the whole table, with a column for each of the game's metrics."""
        import pyarrow as pa
        import pyarrow.compute as pc

        self.require()
        if self.is_trimmed:
            log.warning("warning: %s has lost its oldest completions to keep_completions_mb", self.run.path)
        table = pa.concat_tables(map(self.read, self.shards))
        metrics, table = table["metrics"], table.drop_columns("metrics")
        for name in dict.fromkeys(name for chunk in metrics.chunks for name in chunk.keys.unique().to_pylist()):
            if name not in table.column_names:
                table = table.append_column(name, pc.map_lookup(metrics, name, "first"))
        messages = pc.list_flatten(table["prompt"])
        if all(pc.struct_field(messages, name).null_count == len(messages) for name in _TOOL_FIELDS):
            # Chat templates take a field that is null for one that is given.
            plain = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
            table = table.set_column(table.column_names.index("prompt"), "prompt", table["prompt"].cast(plain))
        return table.to_pandas()

    def texts(self) -> dict[str, str]:
        """Map each held-out case to its text."""
        texts: dict[str, str] = {}
        for shard in self.shards:
            if shard.label == shard.stage != TRAINING:
                table = self.read(shard, ("case", "text"))
                texts |= zip(table["case"].to_pylist(), table["text"].to_pylist(), strict=True)
        return texts
