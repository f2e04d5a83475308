"""The training command, for the benchmarks that run it in a process of its own."""

import sys
from collections.abc import Sequence
from pathlib import Path

_SCRIPT = Path(__file__).parents[1] / "launch" / "train.py"


def train_command(*overrides: str, launcher: Sequence[str] = ()) -> list[str]:
    return [sys.executable, *launcher, str(_SCRIPT), *overrides]
