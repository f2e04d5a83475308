"""Measures what keeping every reply costs a training run, and how fast cases are picked from a long run's table.

Words after the options are overrides for the run, as in `env=duel model=tiny`.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from random import Random
from statistics import median
from typing import Any
from unittest.mock import patch

import selfplay
from selfplay.results import cases
from selfplay.runs.completion_writer import CompletionWriter
from selfplay.runs.completions import FOLDER, TRAINING, Completions
from selfplay.runs.folder import RunFolder
from selfplay.training.trainer import Trainer

SHORT = (
    "rounds=1",
    "schedule.steps=6",
    "warm_start.max_steps=0",
    "evaluation.games=4",
    "evaluation.validation_games=2",
)
MATCHES_IN_A_STEP, STEPS_IN_A_ROUND, WORDS_IN_A_REPLY = 250, 10, 100


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        started = time.process_time()
        result = function(*arguments, **keywords)
        if function.__name__ != "add" or arguments[1] == TRAINING:
            seconds.append(time.process_time() - started)
        return result

    return call


def train(folder: Path, overrides: list[str]) -> RunFolder:
    """Time a step, and beside it the gathering, writing and merging of its replies."""
    owners = {"step": Trainer, "completions": Trainer, "add": CompletionWriter, "seal": CompletionWriter}
    seconds: dict[str, list[float]] = {name: [] for name in owners}
    with ExitStack() as stack:
        for name, owner in owners.items():
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), seconds[name])))
        run = selfplay.train("env=task", *SHORT, "logger=none", *overrides, run_dir=folder, quiet=True)
    steps = seconds.pop("step")
    keeping = sum(map(sum, seconds.values()))
    print(f"{len(steps)} steps of {median(steps):.2f} CPU-s; keeping their replies: ", end="")
    print(f"{1000 * keeping / len(steps):.1f} ms a step, {keeping / sum(steps):.2%}")
    return run


def lengthen(run: RunFolder, matches: int) -> None:
    """Add made-up training matches, which are the run's own with other rows, replies and rewards."""
    table, rng = Completions(run), Random(0)
    template = table.read(next(shard for shard in table.shards if shard.label == TRAINING)).to_pylist()[0]
    words = [rng.randbytes(3).hex() for _ in range(5000)]
    writer = CompletionWriter(run.path, 1000, table.info["reward_components"])

    def match() -> list[dict[str, Any]]:
        reply = " ".join(rng.choices(words, k=WORDS_IN_A_REPLY))
        return [template | {"case": rng.choice(words), "reply": reply, "reward": rng.random(), "metrics": {}}]

    for step in range(1, matches // MATCHES_IN_A_STEP + 1):
        writer.add(TRAINING, {}, [match() for _ in range(MATCHES_IN_A_STEP)])
        if step % STEPS_IN_A_ROUND == 0:
            writer.seal()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matches", type=int, default=100_000, help="the length of the long run")
    parser.add_argument("overrides", nargs="*")
    arguments, folder = parser.parse_args(), Path(tempfile.mkdtemp())
    try:
        run = train(folder, arguments.overrides)
        lengthen(run, arguments.matches)
        size = sum(file.stat().st_size for file in (folder / FOLDER).iterdir())
        print(f"{arguments.matches:,} more matches: {size / 1e6:.0f} MB")
        readings: dict[str, Callable[[], object]] = {
            "the best 100": lambda: cases.best(run, 100),
            "the whole table": lambda: selfplay.load_runs(run.path).completions,
        }
        for name, read in readings.items():
            started = time.process_time()
            read()
            print(f"{name}: {time.process_time() - started:.2f} CPU-s")
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
