"""Fingerprints the code and files that score a game, since metrics are comparable only while those stay the same."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from selfplay.core.plugins import file_of, is_code
from selfplay.core.seeds import fingerprint
from selfplay.runs.fingerprints import fingerprint_of
from selfplay.runs.identity import environment_digests
from selfplay.support.secrets import strings_in


def scoring_code(env: Mapping[str, Any]) -> str:
    """Fingerprint what scores a game beyond its stored config: code, files named as options, and the environment."""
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
