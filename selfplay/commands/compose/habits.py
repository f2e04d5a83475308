"""Turns the spellings that Hydra users type out of habit, and Python arguments, into overrides."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from selfplay.runs.folder import names_a_run
from selfplay.runs.trust import in_hydra_syntax
from selfplay.support.errors import SelfplayError

GROUPS = ("env", "algo", "algorithm", "schedule", "model", "sampler", "logger", "distributed", "experiment")
_NAMED_BY_PRESET = ("env", "algo", "algorithm", "schedule", "sampler", "distributed")


def as_meant(overrides: Sequence[str], has_run_dir: bool = False) -> list[str]:
    moves = has_run_dir and not any(word.startswith("run_dir=") for word in overrides)
    words = []
    for word in overrides:
        word = re.sub(rf"^\+(?=({'|'.join(GROUPS)})=[^{{])", "", word)  # every group has a default, so none is added
        word = re.sub(r"^([+~]*(?:policies\.\w+\.)?)algo\.", r"\1algorithm.", word)
        word = re.sub(r"^~logger(=\w+)?$", "logger=none", word)
        words.append(re.sub(r"^\+*hydra\.run\.dir=", "run_dir=", word) if moves else word)
    return words


def with_one_length(settings: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """`epochs` decides `rounds`, unless it comes from a file or a stored run and `rounds` is typed."""
    if "rounds" not in typed or settings.get("epochs") is None:
        return settings
    if "epochs" in typed:
        raise SelfplayError("`epochs` and `rounds` both give the run's length, so name only one")
    return settings | {"epochs": None}


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def naming_run(word: str, key: str = "from_run") -> str:
    """Turn a run's path into an override, and leave an override as it is. A sweep's folders have = in their names."""
    return f"{key}={in_hydra_syntax(word)}" if names_a_run(word) or not re.match("[-~]|.*=", word) else word


def as_overrides(arguments: Sequence[Any], settings: Mapping[str, Any]) -> list[str]:
    """Each argument is an override, a mapping of settings, or a run."""
    words: list[str] = []
    for argument in (*arguments, settings):
        if isinstance(argument, Mapping):
            words += [word for key, value in argument.items() for word in _words(key, _plain(value, key))]
        elif isinstance(argument, os.PathLike):
            words.append(f"from_run={in_hydra_syntax(os.fspath(argument))}")
        elif isinstance(argument, str):
            words.append(naming_run(argument) if names_a_run(argument) else argument)
        else:
            raise SelfplayError(f"{argument!r:.80} is neither an override, a mapping of settings nor a run")
    return words


def _words(key: str, value: Any) -> Iterator[str]:
    if not isinstance(value, dict):
        yield f"{'++' if '.' in key else ''}{key}={in_hydra_syntax(value)}"
        return
    for name, item in value.items():
        chooses = name == "name" and key in _NAMED_BY_PRESET
        yield f"{key if chooses else f'++{key}.{name}'}={in_hydra_syntax(item)}"


def _plain(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item, key) for item in value]
    return _import_path(value, key) if callable(value) else value


def _import_path(code: Any, key: str) -> str:
    """A run records code by its name, so it must have one."""
    path = f"{getattr(code, '__module__', '')}:{getattr(code, '__qualname__', '')}"
    with suppress(ValueError, ImportError, AttributeError):
        if resolve_name(path) is code:
            return path
    raise SelfplayError(f"{key}: pass a function or class that is defined at the top of a module, not {code!r:.80}")
