"""Reads a user's file as bytes or text, within a limit of size."""

import gzip
import zlib
from pathlib import Path

from selfplay.support.errors import SelfplayError

MAX_BYTES = 2**30


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise SelfplayError(f"{path} is over the limit of {limit / 2**20:,g} MiB, counted without compression")


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Return the file's content, unpacked if its name ends in .gz."""
    try:
        if not path.is_file():
            raise SelfplayError(f"{path} is not a file")
        check_size(path, path.stat().st_size, limit)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            check_size(path, file.seek(limit + 1) if isinstance(file, gzip.GzipFile) else 0, limit)
            file.seek(0)
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SelfplayError(f"{path} is not a whole gzip file: {error}") from None
    except OSError as error:
        raise SelfplayError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, encoding: str | None = None, limit: int = MAX_BYTES, *, option: str = "env.encoding") -> str:
    """Decode the file as UTF-8, or as `encoding`, with every line ending as a line feed.

    `option` is the config key that sets the encoding, which an error offers as a remedy.
    """
    data, encoding = read_bytes(path, limit), encoding or "utf-8"
    try:
        text = data.decode(encoding)
    except LookupError:
        raise SelfplayError(f"cannot read {path}: there is no text encoding '{encoding}'") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _unreadable(path, line, f"{encoding} text", option) from None
    if (position := text.find("\x00")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise _unreadable(path, line, f"{encoding} text (it has a NUL character)", option)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _unreadable(path: Path, line: int, expected: str, option: str) -> SelfplayError:
    return SelfplayError(
        f"{path}, line {line}: this is not {expected}; save it as UTF-8, or name its encoding, such as "
        f"{option}=utf-16, cp1252 (Western Windows) or cp1250. Save an Excel workbook as CSV UTF-8, "
        "and unpack an archive. Parquet and gzip are read under names that end in .parquet and .gz"
    )
