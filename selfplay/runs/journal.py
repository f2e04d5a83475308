"""Keeps the finished parts of a long job on disk, so that the same command goes on where it stopped."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from selfplay.runs.files import flush_to_disk
from selfplay.support.errors import SelfplayError


class Journal:
    """A line with the job's version, then a line for each entry. The file appears with the first entry."""

    def __init__(self, path: Path, version: str) -> None:
        self.path, self._header = path, json.dumps({"selfplay_journal": version}).encode()
        self.entries: dict[str, dict[str, Any]] = {}
        header, *lines = path.read_bytes().split(b"\n") if path.exists() else [b""]
        if header != self._header and (lines or not self._header.startswith(header)):
            raise SelfplayError(
                f"{path} is already there, and was not left by this policy with these settings. Repeat the command "
                "that left it, or remove it, or name another file"
            )
        self._has_header = header == self._header
        for line in lines:
            with suppress(ValueError, TypeError):  # a kill may have torn it
                key, entry = json.loads(line)
                self.entries[key] = dict(entry)

    def add(self, entries: Mapping[str, dict[str, Any]]) -> None:
        """Each line begins with its line break, so that it never continues a torn one."""
        lines = "".join(f"\n{json.dumps(entry)}" for entry in entries.items()).encode()
        with self.path.open("ab" if self._has_header else "wb") as file:
            file.write(lines if self._has_header else self._header + lines)
        flush_to_disk(self.path)
        self._has_header = True
        self.entries |= entries


@contextmanager
def opened_journal(path: Path, version: str) -> Iterator[Journal]:
    """Hold the journal for this process, and remove it once the block has ended without an error."""
    lock = path.with_name(f".{path.name}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock, timeout=0):
            try:
                yield Journal(path, version)
                path.unlink(missing_ok=True)
            finally:
                with suppress(OSError):
                    lock.unlink()
    except Timeout:
        raise SelfplayError(f"{path} is in use by another process") from None
    except OSError as error:
        kept = f" What is done is kept in {path}; repeat the command to go on." if path.is_file() else ""
        raise SelfplayError(f"cannot write in {path.parent}: {error}.{kept}") from None
