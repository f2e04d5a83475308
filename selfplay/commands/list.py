"""`selfplay list` shows every preset, with the line that opens its file and whether it has been measured."""

import inspect
import re
from argparse import ArgumentParser
from pathlib import Path

from selfplay.commands.compose.composition import CONFIG_DIR
from selfplay.learn.algorithms import BUILT_IN
from selfplay.support.terminal import say

_GROUPS = {
    "env": "Games",
    "algorithm": "Algorithms",
    "schedule": "Schedules",
    "model": "Models",
    "sampler": "Samplers",
    "distributed": "On several ranks",
    "logger": "Loggers",
    "experiment": "Experiments",
}
_RECORD = re.compile(r"^# (Measured with version (?P<version>\d+) of the game|Not measured|Not run)\.$", re.MULTILINE)
"""A built-in tuning or experiment has one such line. As a comment, it stays out of every config."""


def describe(file: Path) -> str:
    comments = (line[2:] for line in file.read_text(encoding="utf-8").splitlines() if line.startswith("# "))
    return next((line for line in comments if not line.startswith("@package")), "")


def record(file: Path) -> re.Match[str] | None:
    return _RECORD.search(file.read_text(encoding="utf-8")) if file.is_file() else None


def _line(file: Path) -> str:
    """A game is measured with its tuning."""
    found = record(CONFIG_DIR / "tuning" / file.name if file.parent.name == "env" else file)
    if not found:
        return describe(file)
    return f"{describe(file)} [{'measured' if found['version'] else found[1].lower()}]"


def main(arguments: list[str]) -> None:
    ArgumentParser("selfplay list", description="List every preset, with a line each.").parse_args(arguments)
    for group, title in _GROUPS.items():
        if group == "algorithm":
            presets = {name: inspect.getdoc(inspect.getmodule(kind)) for name, kind in BUILT_IN.items()}
        else:
            presets = {file.stem: _line(file) for file in sorted(CONFIG_DIR.glob(f"{group}/[!_]*.yaml"))}
        width = max(map(len, presets))
        say("\n".join([f"{title} ({group}=)", *(f"  {name:<{width}}  {text}" for name, text in presets.items()), ""]))
    say("[measured]: the manual has figures for it, under the game's present version.")
