"""Finds a game, algorithm or schedule by name, so that adding one is a new module and no branch elsewhere."""

import pkgutil
from importlib import import_module
from typing import Any

from selfplay.core.errors import SelfplayError, unknown


def plugin_names(package: str) -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(import_module(package).__path__))


def load_plugin(package: str, name: object, kind: str) -> Any:
    """Return what the module `package.name` exports as `GAME`, `ALGORITHM` or `SCHEDULE`."""
    names = plugin_names(package)
    if name not in names:
        raise SelfplayError(unknown(kind, name, names))
    return getattr(import_module(f"{package}.{name}"), kind.upper())
