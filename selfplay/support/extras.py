"""Optional libraries."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from selfplay.support.errors import SelfplayError


def require(module: str, extra: str) -> ModuleType:
    if find_spec(module.partition(".")[0]) is None:
        raise SelfplayError(
            f"this needs {module.partition('.')[0]}. In selfplay's folder, run: pip install '.[{extra}]'"
        )
    return import_module(module)
