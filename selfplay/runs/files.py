"""Atomic writes, and path checks that accept any text."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def absolute(text: object) -> Path:
    """Resolve a path. Text that no path could be is returned as it is."""
    with suppress(OSError, ValueError, RuntimeError):
        return Path(str(text)).expanduser().resolve()
    return Path(str(text))


def exists(path: Path, as_folder: bool = False) -> bool:
    """Say whether the path exists. One that is too long, or lies in another user's folder, does not."""
    with suppress(OSError):
        return path.is_dir() if as_folder else path.exists()
    return False


def flush_to_disk(path: Path) -> None:
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    flush_to_disk(partial)
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder to fill, which then takes the place of `path`."""
    partial, old = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "old"))
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for written in [*partial.rglob("*"), partial]:
            flush_to_disk(written)
        if path.exists():
            path.rename(old)
        partial.rename(path)
        flush_to_disk(path.parent)
    finally:
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)
