"""Writes the table of completions: a file for each step, merged at checkpoints, within a cap on disk."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from selfplay.core.completions import Completion
from selfplay.runs.completions import FOLDER, OUTDATED, TRAINING, Shard, current, schema, shards_on_disk
from selfplay.runs.files import flush_to_disk
from selfplay.runs.logs import Row
from selfplay.support.secrets import hidden_in, map_strings

if TYPE_CHECKING:
    from pyarrow import Table

_LEAN = {"use_dictionary": False, "write_statistics": False, "store_schema": False}
"""For a step's few rows, these would be much of the time and the size."""
_MERGED_BYTES = 4_000_000
_SHARDS_IN_THE_CAP = 16
"""Files are removed whole, so no merged one may be a large share of the cap."""


class CompletionWriter:
    def __init__(self, run_path: Path, cap_mb: float, parts: Sequence[str]) -> None:
        """`parts` are the metrics that make up the reward."""
        self._path, self._cap, self._parts = run_path, cap_mb * 1e6, parts
        self._sizes = {shard: shard.path(run_path).stat().st_size for shard in shards_on_disk(run_path)}
        self._sealed = self._count = max((shard.end for shard in self._sizes), default=0)

    def add(self, label: str, position: Row, matches: Sequence[Sequence[Completion]]) -> None:
        """Write matches to a file of their own, which appears whole or not at all."""
        if not self._cap or not (matches := [match for match in matches if match]):
            return
        numbered = enumerate(matches, start=self._count)
        rows = [position | completion | {"episode": number} for number, match in numbered for completion in match]
        self._write(Shard(self._count, self._count + len(matches), label), _table(hidden_in(rows), self._parts))
        self._count += len(matches)

    def outdate(self) -> None:
        if self._sizes and (self._path / FOLDER).is_dir():
            (marker := Shard(self._count, self._count, OUTDATED)).path(self._path).touch()
            self._sizes[marker] = 0

    def seal(self) -> int:
        """Merge the steps since the last checkpoint and make them durable. Return the count to `rewind` to."""
        for shard in self._unsealed():
            if not shard.path(self._path).exists():  # someone has made room on the disk
                self._remove(shard)
        for batch in self._batches():
            if len(batch) > 1:
                self._merge(batch)
        if unsealed := self._unsealed():
            for path in (*(shard.path(self._path) for shard in unsealed), self._path / FOLDER):
                flush_to_disk(path)
        self._sealed = self._count
        return self._count

    def rewind(self, count: int) -> None:
        """Remove what was written after a checkpoint. No merged file spans one."""
        for shard in [shard for shard in self._sizes if shard.first >= count]:
            self._remove(shard)
        for partial in self._path.glob(f"{FOLDER}/.*.partial"):
            partial.unlink()
        self._sealed = self._count = count

    @property
    def is_over_cap(self) -> bool:
        return sum(self._sizes.values()) > self._cap

    def trim(self, best_stages: Collection[str]) -> None:
        """Remove the oldest files until the rest fit. The stages that results compare go last."""
        live = set(current(shards_on_disk(self._path)))
        stages = [shard.label for shard in sorted(live) if shard.label == shard.stage != TRAINING]
        compared = {"start", "warm_start", *best_stages, *stages[-1:]}
        excess = sum(self._sizes.values()) - self._cap

        def worth(shard: Shard) -> tuple[bool, bool, int]:
            return shard in live and self._sizes[shard] <= self._cap, shard.stage in compared, shard.first

        for shard in sorted(self._sizes, key=worth):
            if excess > 0 and shard.label != OUTDATED:
                excess -= self._sizes[shard]
                self._remove(shard)

    def _batches(self) -> list[list[Shard]]:
        """Group the new steps' files into runs of neighbours that are small enough to merge."""
        batches: list[list[Shard]] = []
        room = 0.0
        for shard in self._unsealed():
            if shard.label == TRAINING:
                if self._sizes[shard] > room or batches[-1][-1].end != shard.first:
                    batches.append([])
                    room = min(_MERGED_BYTES, self._cap / _SHARDS_IN_THE_CAP)
                batches[-1].append(shard)
                room -= self._sizes[shard]
        return batches

    def _unsealed(self) -> list[Shard]:
        return sorted(shard for shard in self._sizes if shard.first >= self._sealed)

    def _merge(self, shards: Sequence[Shard]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        tables = []
        for shard in shards:
            with pq.ParquetFile(shard.path(self._path)) as file:
                tables.append(file.read(use_threads=False))
        self._write(Shard(shards[0].first, shards[-1].end, TRAINING), pa.concat_tables(tables))
        for shard in shards:
            self._remove(shard)

    def _write(self, shard: Shard, table: "Table") -> None:
        import pyarrow.parquet as pq

        path = shard.path(self._path)
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        pq.write_table(table, partial, compression="zstd", write_page_checksum=True, **_LEAN)
        self._sizes[shard] = partial.replace(path).stat().st_size

    def _remove(self, shard: Shard) -> None:
        shard.path(self._path).unlink(missing_ok=True)
        del self._sizes[shard]


def _table(rows: list[Row], parts: Sequence[str]) -> "Table":
    import pyarrow as pa

    for row in rows:
        row["prompt"] = list(map(dict, row.get("prompt", ())))
        row |= {name: row["metrics"].get(name) for name in parts}
        row["metrics"] = {name: value for name, value in row["metrics"].items() if name not in parts}
        for holder in (row, *row["prompt"]):
            if holder.get("tool_calls"):  # only now, since a secret is not found in its escaped form
                holder["tool_calls"] = json.dumps(holder["tool_calls"], ensure_ascii=False)
    try:
        return pa.Table.from_pylist(rows, schema(*parts))
    except UnicodeEncodeError:  # half of a character, which JSON allows and Parquet does not
        mended = map_strings(rows, lambda text: text.encode(errors="backslashreplace").decode())
        return pa.Table.from_pylist(mended, schema(*parts))
