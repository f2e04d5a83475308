"""The one loader for games, algorithms, schedules, bots, rewards and hooks, whether built in or a user's.

A plug-in is named by a built-in name, `file.py:name`, `package.module:name`, or a mapping that has one of these as its
`name` or `_target_` beside the plug-in's options.
"""

import inspect
import json
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import PrivateAttr

from selfplay.core.options import Options
from selfplay.core.seeds import fingerprint
from selfplay.support.errors import USER_FILES, SelfplayError, raised_at, unknown

T = TypeVar("T")

Spec = str | Mapping[str, Any]
"""A config names a plug-in by a string, or by a mapping with its options."""

_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<name>[\w.]+))?", re.DOTALL)
_MODULE = re.compile(r"(?!hf:|openai:)(?P<module>[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")


class Plugin(Options):
    """A subclass's fields are its config keys, and its `state` is kept in checkpoints."""

    _state: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def state(self) -> dict[str, Any]:
        """Whatever is put here must be JSON. Each rank has its own."""
        return self._state

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._state = dict(state)


def is_code(name: object) -> bool:
    """Say whether loading `name` would run a user's code."""
    return isinstance(name, str) and bool(_FILE.fullmatch(name) or _MODULE.fullmatch(name))


def file_of(name: object) -> Path | None:
    """Return the file that `file.py:name` stands for, without running it."""
    found = _FILE.fullmatch(name) if isinstance(name, str) else None
    return Path(found["path"]).expanduser() if found else None


def name_and_options(spec: Spec, section: str = "") -> tuple[str, dict[str, Any]]:
    """Split a spec. Hydra's `_target_: package.module.name` becomes `package.module:name`."""
    if isinstance(spec, str):
        return spec, {}
    options = {key: value for key, value in spec.items() if key not in ("name", "_target_", "_partial_")}
    name = spec.get("_target_", spec.get("name"))
    if not isinstance(name, str):
        raise SelfplayError(f"{section or 'a plug-in'} needs a `name` or a `_target_`")
    return ":".join(name.rsplit(".", 1)) if "_target_" in spec and not is_code(name) else name, options


def plugin_names(package: str) -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(import_module(package).__path__))


def load_plugin(package: str | Mapping[str, Any], name: object, kind: str) -> Any:
    """Return the object that `name` stands for.

    `package` holds the built-in ones: as a mapping, or as modules that each export one under the name of its `kind`
    in capitals, such as `GAME`. A user's file that is named without `:name` must do the same.
    """
    if isinstance(name, str) and is_code(name):
        return _from_user_code(name, kind)
    names = plugin_names(package) if isinstance(package, str) else package
    if name not in names:
        raise SelfplayError(f"{unknown(kind, name, names)}; or your own, as file.py:name or package.module:name")
    if isinstance(package, str):
        return getattr(import_module(f"{package}.{name}"), kind.upper())
    return package[str(name)]


def load_class(package: str | Mapping[str, Any], name: object, kind: str, base: type[T]) -> type[T]:
    """Load a subclass of `base` that can be instantiated."""
    found = load_plugin(package, name, kind)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SelfplayError(f"{name}{defined_at(found)} must be a subclass of selfplay.{base.__name__}")
    if missing := getattr(found, "__abstractmethods__", ()):
        raise SelfplayError(f"{name}{defined_at(found)} must define {', '.join(sorted(missing))}")
    return found


def load_callable(package: str | Mapping[str, Any], spec: Spec, kind: str) -> Any:
    """Load a function with its options bound as keywords, or an instance of a class that is built from them."""
    name, options = name_and_options(spec, kind)
    found = load_plugin(package, name, kind)
    with blaming(name):
        if isinstance(found, type) and issubclass(found, Options):
            found = found.read(options, name)
        elif isinstance(found, type) or options:
            try:
                signature = inspect.signature(found)
                (signature.bind if isinstance(found, type) else signature.bind_partial)(**options)
            except TypeError as error:
                raise SelfplayError(f"the options of the {kind} {name}{defined_at(found)}: {error}") from None
            found = found(**options) if isinstance(found, type) else partial(found, **options)
    if not callable(found):
        raise SelfplayError(f"the {kind} {name} must be a function, or a class whose instances can be called")
    return found


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn an error inside a plug-in into a short one that has the plug-in's file and line."""
    try:
        yield
    except SelfplayError:
        raise
    except Exception as error:
        raise SelfplayError(f"{name}: {raised_at(error)}") from error


def states_of(plugins: Mapping[str, object]) -> dict[str, Any]:
    """Collect the state of each plug-in that has `state_dict`, which must return JSON."""
    states = {}
    for key, plugin in plugins.items():
        try:
            if hasattr(plugin, "state_dict") and (state := plugin.state_dict()) != {}:
                states[key] = json.loads(json.dumps(state))
        except TypeError as error:
            raise SelfplayError(f"the state of the {key}{defined_at(type(plugin))} must be JSON: {error}") from None
    return states


def load_states(plugins: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    for key in states.keys() & plugins.keys():
        with blaming(key):
            plugins[key].load_state_dict(states[key])


def _from_user_code(name: str, kind: str) -> Any:
    with blaming(name):
        if found := _FILE.fullmatch(name):
            module = _run_file(Path(found["path"]).expanduser(), kind)
        else:
            found = _MODULE.fullmatch(name)
            assert found is not None
            module = _import(found["module"], name)
    value: Any = module
    for part in (found["name"] or kind.upper()).split("."):
        if not hasattr(value, part):
            if not found["name"]:
                raise SelfplayError(f"{name} must set {kind.upper()}, or be named as {name}:name")
            defined = [key for key, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__]
            raise SelfplayError(f"{name}: {unknown('name', part, defined)}")
        value = getattr(value, part)
    return value


def _run_file(path: Path, kind: str) -> ModuleType:
    """A file runs once for as long as it is unchanged, and may import its neighbours."""
    if not path.is_file():
        raise SelfplayError(f"the {kind} {path}: there is no such file, seen from {Path.cwd()}")
    path = path.resolve()
    name = f"selfplay_plugin_{fingerprint(path)}_{fingerprint(path.read_bytes())}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec is not None
        USER_FILES.add(str(path))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[name] = module_from_spec(spec)
        try:
            # Cached bytecode goes by size and second, and would hide a quick edit.
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import(module: str, name: str) -> ModuleType:
    """The working folder is searched too, as it is under `python -m`."""
    folder, search_path = str(Path.cwd()), sys.path
    sys.path = [*search_path, folder]
    try:
        imported = import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise SelfplayError(f"{name}: there is no module '{error.name}', installed or in {folder}") from None
    finally:
        sys.path = search_path
    if imported.__file__ and not module.startswith("selfplay."):
        USER_FILES.add(imported.__file__)
    return imported


def defined_at(value: Any) -> str:
    """Give the file and line of a definition in brackets, or nothing if it has no source."""
    try:
        return f" ({inspect.getsourcefile(value)}, line {inspect.getsourcelines(value)[1]})"
    except (OSError, TypeError):
        return ""
