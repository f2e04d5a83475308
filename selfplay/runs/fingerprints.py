"""Fingerprints files, models and runs, to tell them from others of the same name wherever they lie."""

import json
from contextlib import suppress
from hashlib import blake2b
from itertools import chain, islice
from pathlib import Path

from selfplay.support.errors import SelfplayError

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_WINDOWS, _WINDOW_BYTES = 1024, 2**14
"""A larger file is sampled evenly, so that a model of many gigabytes costs little. No weight matrix is passed over."""
_MOST_FILES = 100


def fingerprint_of(path: Path) -> str | None:
    """Fingerprint a run by its id, a model or an adapter by its weights, and anything else by its contents."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if (path / "run.json").is_file():
            return str(json.loads((path / "run.json").read_bytes())["id"])
        if files := _files_of(path):
            return blake2b(b"".join(map(_digest, files)), digest_size=8).hexdigest()
    return None


def check_base(name: str, fingerprint: str | None, owner: object) -> None:
    """Refuse a model's folder unless it holds the weights that `owner` recorded. None stands for no record."""
    if fingerprint is None or fingerprint_of(folder := Path(name).expanduser()) == fingerprint:
        return
    raise SelfplayError(
        f"{folder} {'holds other weights than' if folder.is_dir() else 'is gone, which held'} the base model of "
        f"{owner}. If that model has moved, name its folder: with model.name=, or for export with --base"
    )


def _files_of(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    weights = next(filter(None, (sorted(path.glob(pattern)) for pattern in _WEIGHTS)), [])
    found = weights or islice(chain(sorted(path.glob("[!.]*")), sorted(path.glob("[!.]*/[!.]*"))), _MOST_FILES)
    return [file for file in found if file.is_file()]


def _digest(file: Path) -> bytes:
    size = file.stat().st_size
    digest = blake2b(str(size).encode())
    with file.open("rb") as stream:
        for start in range(0, size, max(_WINDOW_BYTES, size // _WINDOWS)):
            stream.seek(start)
            digest.update(stream.read(_WINDOW_BYTES))
    return digest.digest()
