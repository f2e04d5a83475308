"""`selfplay list` shows every preset, with the line that opens its file."""

import inspect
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


def describe(file: Path) -> str:
    comments = (line[2:] for line in file.read_text(encoding="utf-8").splitlines() if line.startswith("# "))
    return next((line for line in comments if not line.startswith("@package")), "")


def main(arguments: list[str]) -> None:
    ArgumentParser("selfplay list", description="List every preset, with a line each.").parse_args(arguments)
    for group, title in _GROUPS.items():
        if group == "algorithm":
            presets = {name: inspect.getdoc(inspect.getmodule(kind)) for name, kind in BUILT_IN.items()}
        else:
            presets = {file.stem: describe(file) for file in sorted(CONFIG_DIR.glob(f"{group}/[!_]*.yaml"))}
        width = max(map(len, presets))
        say("\n".join([f"{title} ({group}=)", *(f"  {name:<{width}}  {text}" for name, text in presets.items()), ""]))
