"""Refuses code, addresses and environment variables that a run folder names and the user's command does not."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from selfplay.config.nested import Key, leaves
from selfplay.config.sections import DEFAULT_PROJECT, RemoteConfig
from selfplay.core.plugins import is_code
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import FromEnvironment, escaped, from_environment
from selfplay.support.terminal import printable

_HARMLESS_VALUES: dict[Key, tuple[Any, ...]] = {
    ("evaluation", "hooks"): ([],),  # even a built-in one can load task files that hold code
    ("hooks",): ([],),
    ("logger", "entity"): (None,),
    ("logger", "matches"): (False,),
    ("logger", "mode"): ("auto", "offline", "disabled"),
    ("logger", "project"): (None, DEFAULT_PROJECT),
    ("remote", "key_variable"): (RemoteConfig().key_variable,),
    ("sampler", "adapter_dir"): (None,),
}
"""Any other value of these keys decides what runs, or where something is sent."""
_LABELS = {("run_dir",), ("from_run",), *(("logger", name) for name in ("group", "name", "notes", "tags"))}
_EVALUATING_REWARD = "reasoning_gym"  # some of its rules evaluate parts of a row
_DATA = {("env", "data"), ("env", "tasks"), ("warm_start", "data")}
_FILE = re.compile(r"\.(jsonl?|ndjson|[ct]sv|parquet|gz|txt)$", re.IGNORECASE)
_ADDRESS = re.compile(r"openai:|\s*[\w+.:-]+://")


def refuse_unnamed(folder: Path, settings: Mapping[str, Any], named: Mapping[str, Any]) -> None:
    """Raise unless all code, addresses and variables in `settings` also stand in `named`, the user's own config."""
    known = dict(leaves(named))
    unnamed = {key: value for key, value in _sensitive(settings) if key not in known or known[key] != value}
    if unnamed:
        words = " ".join(shlex.quote(f"++{'.'.join(key)}={in_hydra_syntax(value)}") for key, value in unnamed.items())
        local = " Or sample here, with sampler=local." if ("sampler", "urls") in unnamed else ""
        what = "code, addresses or environment variables" if from_environment(unnamed) else "code or addresses"
        raise SelfplayError(
            printable(
                f"{folder} names {what} that your command does not, and a run folder is never trusted with "
                f"those.{local} If you trust them, add:\n  {words}"
            )
        )


def _sensitive(settings: Mapping[str, Any]) -> Iterator[tuple[Key, Any]]:
    for key, value in leaves(settings):
        if key in _HARMLESS_VALUES:
            if value not in _HARMLESS_VALUES[key]:
                yield key, value
        elif key in _LABELS:
            continue
        elif from_environment(value) or _acts({key[-1]: value}) or (key[-2:] in _DATA and _is_no_plain_file(value)):
            yield key, value


def _is_no_plain_file(source: Any) -> bool:
    """A Hugging Face dataset's card can name any address, and a generator of rows is code."""
    return (
        isinstance(source, str)
        and not Path(source).expanduser().exists()
        and (":" in source or not _FILE.search(source))
    )


def _acts(value: Any) -> bool:
    """Values are judged by their form, wherever they stand, so that a game's own options are covered too."""
    if isinstance(value, Mapping):
        return "_target_" in value or any(map(_acts, value.values()))
    if isinstance(value, list):
        return any(map(_acts, value))
    return isinstance(value, str) and (is_code(value) or value == _EVALUATING_REWARD or bool(_ADDRESS.match(value)))


def in_hydra_syntax(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{in_hydra_syntax(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(in_hydra_syntax, value)) + "]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if isinstance(value, FromEnvironment):
        return _in_quotes(value.written)
    if re.fullmatch(r"[A-Za-z/.][A-Za-z0-9_/.:@-]*", value) and not re.fullmatch(
        r"(?i)null|true|false|nan|inf|\.\d.*", value
    ):
        return value
    return _in_quotes(escaped(value))  # an interpolation could read a secret, so it stays text


def _in_quotes(text: str) -> str:
    """Backslashes are doubled where they would escape something."""
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: 2 * found[1] + "\\" * len(found[2]) + found[2], text) + '"'
