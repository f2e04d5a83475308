"""Trains Granite on the tutorial's tool task, and then plays the export under stock `generate`.

Finished runs in the folder are reused.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from launching import train_command

import selfplay
from selfplay.evaluation.intervals import rate
from selfplay.games.conversation.game import Conversation
from selfplay.results.tables import percentage
from selfplay.runs.folder import RunFolder

EXAMPLE = Path(__file__).parents[1] / "examples" / "tools"
TASK = {"data": f"{EXAMPLE / 'orders.py'}:row", "tools": f"{EXAMPLE / 'orders.py'}:Orders"}
SETTINGS = (
    *("env=task", *(f"env.{key}={value}" for key, value in TASK.items()), "model=granite4_350m"),
    *("rounds=1", "evaluation.games=100", "evaluation.validation_games=0"),
)


def train(run: RunFolder, seed: int, overrides: Sequence[str]) -> None:
    if not run.has_begun or run.info()["status"] != "finished":
        began = time.monotonic()
        subprocess.run(train_command(*SETTINGS, *overrides, f"seed={seed}", f"run_dir={run.path}"), check=True)
        print(f"seed {seed}: {(time.monotonic() - began) / 60:.1f} minutes")


def stock_successes(run: RunFolder, cases: int) -> list[float]:
    export = run.path.with_name(f"{run.path.name}-export")
    if not export.exists():
        subprocess.run([sys.executable, "-m", "selfplay.cli", "export", f"{run.path}@last", export], check=True)
    sys.path.insert(0, str(EXAMPLE))
    use, game = import_module("use"), selfplay.make_game("task", **TASK)
    assert isinstance(game, Conversation) and game.data
    model, tokenizer = use.load(export)
    return [use.play(model, tokenizer, dict(row.columns))[0] for row in game.data.held_out("test", cases)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/tool-task"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cases", type=int, default=20, help="test rows for stock generate")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    runs = {seed: RunFolder(arguments.folder.resolve() / f"seed-{seed}") for seed in arguments.seeds}
    for seed, run in runs.items():
        train(run, seed, arguments.overrides)
        print(*selfplay.compare(f"{run.path}@start", f"{run.path}@last"))
        print(f"seed {seed} under stock generate: {percentage(*rate(stock_successes(run, arguments.cases))[:3])}")
    if len(runs) > 1:
        print(*selfplay.compare(*([f"{run.path}@{stage}" for run in runs.values()] for stage in ("start", "last"))))


if __name__ == "__main__":
    main()
