"""Keeps values read with `${oc.env:NAME}` out of logs and run folders, by writing that reference in their place."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

REFERENCE = "${oc.env:"

_CREDENTIAL = re.compile(r"(KEY|TOKEN|SECRET|PASS(WORD|WD)?|CREDENTIAL)(S?$|_)", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 7
_ORDINARY = re.compile(r"[a-z_]{,12}|[\d.e-]{,12}|.{,7}")
"""A short word or number also occurs by chance, so replacing it in any text would garble logs."""
_PUBLIC_KEYS = re.compile(
    r"run_dir|from_run|runs|folder|experiment|warm_start\.start_from|evaluation\.against|(.*\.)?sampling\..*"
    r"|(policies\.[^.]+\.)?model\..*"
    r"|(env|(policies\..*\.)?algorithm|schedule)\.name|logger\.(mode|project|entity|group|name)"
)
"""These say what and where a run is, and commands read them from its folder without being given them again."""

_references: dict[str, str] = {}
"""Each spelling of a value that this process has read, and the reference to its variable."""
_public: set[str] = set()


class FromEnvironment(str):
    """A setting's value, with the interpolation that is `written` in its place. A stored one has only that."""

    written: str

    def __new__(cls, value: str, written: str | None = None) -> Self:
        setting = super().__new__(cls, value)
        setting.written = value if written is None else written
        return setting


def reference_to(variable: str) -> str:
    return f"{REFERENCE}{variable}}}"


def remember(variable: str, value: str) -> None:
    """Keep a variable's value out of messages and logs from now on."""
    value = value.strip()
    if _is_distinctive(variable, value):
        for spelling in (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")):
            _references[spelling] = reference_to(variable)


def reads_a_secret(interpolation: str) -> bool:
    return any(
        _is_credential(name) or _is_distinctive(name, os.environ.get(name, "")) for name in _variables_in(interpolation)
    )


def reads_a_credential(interpolation: str) -> bool:
    return any(map(_is_credential, _variables_in(interpolation)))


def _variables_in(interpolation: str) -> list[str]:
    return re.findall(rf"{re.escape(REFERENCE)}\s*(\w+)", interpolation)


def _is_distinctive(variable: str, value: str) -> bool:
    is_rare = len(value) >= _SHORTEST_CREDENTIAL if _is_credential(variable) else not _ORDINARY.fullmatch(value)
    return is_rare and not _exists(value)


def secrets_among(variables: Mapping[str, str], key: str, setting: str) -> dict[str, str]:
    """Leave out the variables that only say what or where the run is. Those are no longer hidden anywhere."""
    path = re.split("[:@]", setting)[0]  # as in pay.py:score or RUN@best
    secrets = {}
    for variable, value in variables.items():
        if (value in path and _exists(path)) or (_PUBLIC_KEYS.fullmatch(key) and not _is_credential(variable)):
            _public.add(value)
        else:
            secrets[variable] = value
    return secrets


def _exists(path: str) -> bool:
    try:
        return Path(path).expanduser().exists()
    except (OSError, ValueError, RuntimeError):  # any text may be asked about
        return False


def _is_credential(variable: str) -> bool:
    return bool(_CREDENTIAL.search(variable)) and not variable.upper().endswith("_TOKENS")


def hidden(text: str, even_public: bool = False) -> str:
    """Replace each secret in any text with the reference to its variable."""
    present = [value for value in tuple(_references) if value in text and (even_public or value not in _public)]
    if not present:
        return text
    pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    return re.sub(pattern, lambda found: _references[found[0]], text)


def without_credentials(text: str) -> str:
    """Also hide the keys and passwords in the environment, which a user's code may have read for itself."""
    for variable, value in os.environ.items():
        if _is_credential(variable) and len(value) >= _SHORTEST_CREDENTIAL:
            text = text.replace(value, reference_to(variable))
    return hidden(text)


def hidden_in(data: Any) -> Any:
    return map_strings(data, hidden) if _references else data


def as_written(data: Any) -> Any:
    """Return settings as they may be stored."""
    return map_strings(data, lambda text: text.written if isinstance(text, FromEnvironment) else text)


def from_environment(data: Any) -> list[FromEnvironment]:
    return [text for text in strings_in(data) if isinstance(text, FromEnvironment)]


def strings_in(data: Any, skip: Collection[str] = ()) -> list[str]:
    """List the strings in nested lists and mappings, except under the keys in `skip`."""
    if isinstance(data, Mapping):
        data = [part for name, part in data.items() if name not in skip]
    if isinstance(data, list):
        return [text for part in data for text in strings_in(part, skip)]
    return [data] if isinstance(data, str) else []


def marked_like(given: Any, checked: Any) -> Any:
    """Mark again the strings of `checked` that came from the environment in `given`, from which it was validated."""
    if not from_environment(given):
        return checked

    def mark_if_rewritten(text: str) -> str:
        if isinstance(text, FromEnvironment) or hidden(text) == text:
            return text
        return FromEnvironment(text, hidden(escaped(text)))

    return map_strings(_marked_where_equal(given, checked), mark_if_rewritten)


def _marked_where_equal(given: Any, checked: Any, depth: int = 2) -> Any:
    """Validation may rearrange an option, such as a reward, so below `depth` a string is found by its value."""
    if depth and isinstance(given, Mapping) and isinstance(checked, Mapping):
        return {name: _marked_where_equal(given.get(name), part, depth - 1) for name, part in checked.items()}
    marked = {str(setting): setting for setting in from_environment(given)}
    return map_strings(checked, lambda text: marked.get(text, text))


def map_strings(data: Any, change: Callable[[str], str]) -> Any:
    return map_keyed_strings(data, lambda _, text: change(text))


def map_keyed_strings(data: Any, change: Callable[[str, str], str], prefix: str = "") -> Any:
    """Replace each string in nested mappings and lists with `change(dotted_key, string)`."""
    if isinstance(data, Mapping):
        return {name: map_keyed_strings(part, change, f"{prefix}{name}.") for name, part in data.items()}
    if isinstance(data, list | tuple):
        return [map_keyed_strings(part, change, f"{prefix}{index}.") for index, part in enumerate(data)]
    return change(prefix[:-1], data) if isinstance(data, str) else data


def escaped(text: str) -> str:
    """Keep OmegaConf from reading an interpolation into a text."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def with_references(setting: str, variables: Mapping[str, str]) -> str:
    """Return the interpolation that gives `setting` from these variables."""
    names = {value: variable for variable, value in variables.items()}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    *pieces, rest = re.split(f"({pattern})", setting)
    written = ""
    for text, value in zip(pieces[::2], pieces[1::2], strict=True):
        written += re.sub(r"(\\+)\Z", r"\1\1", escaped(text)) + reference_to(names[value])
    return written + escaped(rest)
