"""Writes checkpoints atomically, and finds the latest one that is undamaged."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from selfplay.runs.files import whole_folder
from selfplay.runs.logs import place_for_damaged
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)

_MANIFEST = "manifest.json"


class Checkpoints:
    def __init__(self, run_path: Path, keep: int) -> None:
        self._root = run_path / "checkpoints"
        self._keep = keep

    @contextmanager
    def new(self, position: int) -> Iterator[Path]:
        """Yield the folder to fill. Old checkpoints go only once the new one is whole."""
        path = self._root / f"{position:08d}"
        with whole_folder(path) as folder:
            yield folder
            (folder / _MANIFEST).write_text(json.dumps(_digests(folder), indent=2))
        earlier = [checkpoint for checkpoint in self._all() if checkpoint <= path]
        for checkpoint in [*earlier[: -self._keep], *self._root.glob(".*")]:
            shutil.rmtree(checkpoint, ignore_errors=True)

    def latest(self) -> Path | None:
        """Return the newest undamaged checkpoint, or None if the run has none yet."""
        damaged: list[Path] = []
        for checkpoint in reversed(self._all()):
            if _is_whole(checkpoint):
                for later in damaged:  # or it would count among those that are kept
                    later.rename(place := place_for_damaged(self._root.parent, later))
                    log.warning("the damaged checkpoint is kept as %s", place)
                return checkpoint
            log.warning("the checkpoint %s is damaged; trying the one before", checkpoint)
            damaged.append(checkpoint)
        if self._all():
            raise SelfplayError(f"every checkpoint in {self._root} is damaged; start again in another run_dir")
        return None

    def states(self) -> Iterator[dict[str, Any]]:
        """Yield the `state.json` of each checkpoint that the run could fall back on."""
        for checkpoint in self._all():
            with suppress(OSError, ValueError):
                if isinstance(state := json.loads((checkpoint / "state.json").read_bytes()), dict) and state:
                    yield state

    def _all(self) -> list[Path]:
        return sorted(self._root.glob("[0-9]" * 8))


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".json", ".safetensors") and path.name != _MANIFEST and not path.name.startswith("."):
            # A transfer that converts line endings does JSON no harm.
            with (
                BytesIO(path.read_bytes().replace(b"\r\n", b"\n"))
                if path.suffix == ".json"
                else path.open("rb") as file
            ):
                digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _is_whole(checkpoint: Path) -> bool:
    try:
        return json.loads((checkpoint / _MANIFEST).read_bytes()) == _digests(checkpoint)
    except (OSError, ValueError):
        return False
