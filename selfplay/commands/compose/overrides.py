"""Parses a command line's overrides, and rewrites the short forms that Hydra alone would refuse."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from selfplay.config.nested import Key, leaves, merged
from selfplay.core.plugins import is_code
from selfplay.runs.folder import names_a_run

_PACKAGED = Path(__file__).resolve().parents[2] / "conf"
CONFIG_DIR = _PACKAGED if _PACKAGED.is_dir() else _PACKAGED.parents[1] / "conf"

SWEEP_FLAGS = ("-m", "--multirun")
PLUGIN_GROUPS = ("env", "algorithm", "schedule")
CUSTOM = "custom"
"""Each of those groups has a preset of this name, which holds only the keys that every plug-in has."""
_NAMES = re.compile(
    r"env|algo|algorithm|schedule|model|experiment|distributed|sampler|logger|tuning|run_dir|from_run|runs|folder"
    r"|players\.\w+|algorithm\.(teacher|playout_player)"
    r"|policies\.\w+\.model(\.name|\.revision)?"
    r"|model\.(name|revision)|env\.(data|tasks)|warm_start\.(data|start_from)|logger\.(name|group|project|notes|tags)"
)
"""The values of these keys are names of presets, files or runs."""
_NAMES_A_RUN = re.compile(r"run_dir|from_run|players\.\w+")
_NUMBER_OR_TRUTH = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|inf|nan)|true|false", re.IGNORECASE)


def parse(overrides: Sequence[str]) -> list[Override]:
    return [_parsed(word) for word in overrides]


@lru_cache(maxsize=1024)  # composing one config reads each word many times
def _parsed(word: str) -> Override:
    return OverridesParser.create().parse_overrides([_quoted(word)])[0]


def _quoted(word: str) -> str:
    """Quote what Hydra would refuse or misread: letters beyond ASCII, and a name that looks like a number."""
    key, equals, value = word.partition("=")
    if not equals or re.search(r"""['"\\]|\$\{""", value):
        return word
    is_name = _NAMES.fullmatch(key.lstrip("+")) is not None

    def quote(piece: re.Match[str]) -> str:
        needed = not piece[0].isascii() or (is_name and _NUMBER_OR_TRUTH.fullmatch(piece[0].strip()))
        return f"'{piece[0].strip()}'" if needed else piece[0]

    pieces = r"[^,:{}[\]()]+" if "{" in value else r"[^,[\]()]+"
    return f"{key}={re.sub(pieces, quote, value)}"


def key_of(override: Override) -> str:
    return "algorithm" if override.key_or_group == "algo" else override.key_or_group


def chooses_preset(override: Override) -> bool:
    """`env=kuhn` picks a file, whereas `env={days:3}` sets keys."""
    return "." not in override.key_or_group and not isinstance(override.value(), dict)


def keys_set_by(override: Override) -> list[Key]:
    key = tuple(override.key_or_group.split("."))
    value = override.value()
    keys = [inner for inner, _ in leaves(value, key)] if isinstance(value, dict) else []
    return [(inner[0], "name") if inner[1:] == ("_target_",) else inner for inner in keys or [key]]


def typed_keys(overrides: Sequence[str]) -> set[str]:
    """Return the dotted keys that the overrides set. Choosing a preset sets none."""
    return {
        ".".join(key) for override in parse(overrides) if not chooses_preset(override) for key in keys_set_by(override)
    }


def chosen_algorithm(overrides: Sequence[str]) -> str | None:
    """Return the built-in algorithm that `algo=` or `algorithm=` picks, unless `algorithm.name` is set too."""
    parsed = parse([word for word in overrides if "algo" in word.partition("=")[0]])
    if any(("algorithm", "name") in keys_set_by(override) for override in parsed):
        return None
    names = [override.value() for override in parsed if key_of(override) == "algorithm" and chooses_preset(override)]
    return str(names[-1]) if names and names[-1] not in (None, CUSTOM) else None


def as_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Turn `a.b=1` into nested mappings, for a command that composes no config."""
    values: dict[str, Any] = {}
    for override in parse(overrides):
        value: Any = override.value()
        for name in reversed(override.key_or_group.split(".")):
            value = {name: value}
        values = merged(values, value)
    return values


def expand(overrides: Sequence[str]) -> list[str]:
    """Let `algo=file.py:Name` stand for a plug-in, and let keys that no preset lists be set without a plus sign.

    Those are a plug-in's options, a policy's departures, and the keys of a stored run's game. The typed config checks
    them instead.
    """
    parsed = parse(overrides)
    chosen = {key_of(override) for override in parsed}
    continues = any(_NAMES_A_RUN.fullmatch(key_of(o)) and names_a_run(str(o.value())) for o in parsed)
    custom, words = set(), []
    for override in parsed:
        key, word = key_of(override), override.input_line or ""
        group = key.partition(".")[0]
        if key in PLUGIN_GROUPS and _names_code(override):
            word = f"{key}.name={word.partition('=')[2]}"
            custom.add(group)
        elif group in {*PLUGIN_GROUPS} - chosen and _replaces_the_preset(override):
            custom.add(group)
            if key.endswith("_target_"):
                words.append(f"{group}.name={CUSTOM}")  # which the target then replaces
        words.append(word)
    names_its_roles = "env" in custom or "env=agent" in words
    sections = (*(f"{group}." for group in custom), "policies.", *(["players."] if names_its_roles else []))

    def forced(word: str) -> str:
        key = word.partition("=")[0]
        is_plain_key = "." in key and key[0] not in "+~" and not key.startswith("hydra") and "@" not in key
        return f"++{word}" if is_plain_key and (continues or key.startswith(sections)) else word

    return [*(f"{group}={CUSTOM}" for group in sorted(custom)), *map(forced, words)]


def _names_code(override: Override) -> bool:
    values = override.sweep_iterator() if override.is_choice_sweep() else [override.value()]
    return any(is_code(getattr(value, "text", value)) for value in values)


def _replaces_the_preset(override: Override) -> bool:
    """`env.name=file.py` keeps the default game's preset, for the sake of a subclass of that game."""
    group, _, key = override.key_or_group.partition(".")
    return key == "_target_" or (key == "name" and group != "env" and _names_code(override))
