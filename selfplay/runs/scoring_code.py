"""Figures can be compared only if the same code scored them."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from selfplay.core.plugins import file_of, is_code
from selfplay.core.seeds import fingerprint


def scoring_code(section: Any) -> str:
    """Fingerprint the user's files that a section of the config names, and the neighbours that they import.

    Comments and layout do not count.
    """
    trees: dict[Path, str] = {}
    waiting = list(_named_files(section))
    while waiting:
        if (file := waiting.pop().resolve()) not in trees and file.is_file():
            with suppress(SyntaxError, ValueError):  # a neighbour that is imported only if need be
                trees[file] = ast.dump(tree := ast.parse(file.read_bytes()))
                waiting += _neighbours(file, tree)
    return fingerprint(sorted(trees.values())) if trees else ""


def _named_files(section: Any) -> Iterator[Path]:
    if isinstance(section, Mapping | list | tuple):
        for part in section.values() if isinstance(section, Mapping) else section:
            yield from _named_files(part)
    elif file := file_of(section):
        yield file
    elif is_code(section):
        with suppress(ImportError, ValueError):
            if (spec := find_spec(section.partition(":")[0])) and spec.origin:
                yield Path(spec.origin)


def _neighbours(file: Path, tree: ast.AST) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None) or ""
            for module in (package, *(f"{package}.{alias.name}" for alias in node.names)):
                path = file.parent.joinpath(*module.split("."))
                yield from (path.with_name(f"{path.name}.py"), path / "__init__.py") if module else ()
