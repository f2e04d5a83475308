"""Opens a user's file as text, within a limit of size."""

import gzip
import zlib
from pathlib import Path

from selfplay.support.errors import SelfplayError

MAX_BYTES = 2**30

_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or another zip archive; save its sheet as CSV UTF-8, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save its sheet as CSV UTF-8",
    b"PAR1\x15": "a Parquet file; give it a name that ends in .parquet",
    b"\x1f\x8b": "compressed with gzip; give it a name that ends in .gz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or compress it with gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or compress it with gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or compress it with gzip",
}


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


def read_text(
    path: Path, encoding: str | None = None, limit: int = MAX_BYTES, *, option: str | None = "env.encoding"
) -> str:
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
        raise _unreadable(path, data, f"line {line}: this is not {encoding} text", option) from None
    if (position := text.find("\x00")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise _unreadable(path, data, f"line {line}: this is not {encoding} text (it has a NUL character)", option)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _unreadable(path: Path, data: bytes, fault: str, option: str | None) -> SelfplayError:
    if kind := next((kind for start, kind in _NOT_TEXT.items() if data.startswith(start)), None):
        return SelfplayError(f"{path} is not text: it is {kind}")
    remedy = f", or name its encoding, such as {option}=utf-16, cp1252 (Western Windows) or cp1250" if option else ""
    return SelfplayError(f"{path}, {fault}; save it as UTF-8{remedy}")
