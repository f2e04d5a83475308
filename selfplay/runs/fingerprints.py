"""Fingerprints files, models, runs and code, to tell them from others of the same name wherever they lie."""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any

from selfplay.config.operational import is_operational
from selfplay.core.plugins import file_of, is_code
from selfplay.core.seeds import fingerprint
from selfplay.runs.folder import flat
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import from_environment, reads_a_credential, strings_in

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


def check_base(name: str, fingerprint: str | None, owner: object, key: str = "model.name") -> None:
    """Refuse a model's folder unless it holds the weights that `owner` recorded. None stands for no record."""
    if fingerprint is None or fingerprint_of(folder := Path(name).expanduser()) == fingerprint:
        return
    raise SelfplayError(
        f"{folder} {'holds other weights than' if folder.is_dir() else 'is gone, which held'} the base model of "
        f"{owner}. If that model has moved, name its folder: with {key}=, or for export with --base"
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


def code_digests(config: Any, written: Any) -> dict[str, str]:
    """Fingerprint each of the user's files that `config` names as a plug-in, under its name in the stored config."""
    files = zip(map(file_of, strings_in(config)), strings_in(written), strict=True)
    return {str(file_of(name)): fingerprint(path.read_bytes()) for path, name in files if path and path.is_file()}


def environment_digests(config: Mapping[str, Any]) -> dict[str, str]:
    """Fingerprint the settings that are stored as references, too briefly to give them away. A key may be rotated."""
    digests = {}
    for key, value in flat(config):
        settings = [text for text in from_environment(value) if not reads_a_credential(text.written)]
        if settings and not is_operational(key):
            digests[key] = fingerprint("".join(settings).encode())[:3]
    return digests


def scoring_code(env: Mapping[str, Any]) -> str:
    """Fingerprint what scores a game beyond its stored config: code, files named as options, and the environment.

    Metrics are comparable only while those stay the same.
    """
    options = {key: value for key, value in env.items() if key not in ("data", "tasks")}  # the setting names those
    files = map(_contents, strings_in(options))
    parts = [code_in(env), *filter(None, files), *environment_digests({"env": env}).values()]
    return fingerprint(parts) if any(parts) else ""


def _contents(text: str) -> str | None:
    with suppress(OSError, ValueError, RuntimeError):  # most texts are no paths at all
        if not is_code(text) and (file := Path(text).expanduser()).is_file():
            return fingerprint_of(file)
    return None


def code_in(section: Any) -> str:
    """Fingerprint the code that a section names, and the neighbours that it imports. Comments do not count."""
    trees: dict[Path, str] = {}
    waiting = list(_named_files(section))
    while waiting:
        if (file := waiting.pop().resolve()) not in trees and file.is_file():
            with suppress(SyntaxError, ValueError):  # a neighbour that is imported only if need be
                trees[file] = ast.dump(tree := ast.parse(file.read_bytes()))
                waiting += _neighbours(file, tree)
    return fingerprint(sorted(trees.values())) if trees else ""


def _named_files(section: Any) -> Iterator[Path]:
    for name in filter(is_code, strings_in(section)):
        if file := file_of(name):
            yield file
        else:
            with suppress(ImportError, ValueError):
                if (spec := find_spec(name.partition(":")[0])) and spec.origin:
                    yield Path(spec.origin)


def _neighbours(file: Path, tree: ast.AST) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None) or ""
            for module in (package, *(f"{package}.{alias.name}" for alias in node.names)):
                path = file.parent.joinpath(*module.split("."))
                yield from (path.with_name(f"{path.name}.py"), path / "__init__.py") if module else ()
