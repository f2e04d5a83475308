"""Imports an optional library, or names the extra that installs it."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from selfplay.support.errors import SelfplayError


def require(module: str, extra: str) -> ModuleType:
    package = module.partition(".")[0]
    if find_spec(package) is None:
        raise SelfplayError(f"this needs {package}. In selfplay's folder, run: pip install '.[{extra}]'")
    return import_module(module)
