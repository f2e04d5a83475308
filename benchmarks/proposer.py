"""Trains the solver of `examples/proposer` on as many tasks from a learning proposer, a frozen one and a random one.

All solvers then take one test, of random tasks that none was trained on. Finished runs in the folder are reused.
"""

import argparse
import json
import runpy
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import chdir
from itertools import count
from pathlib import Path
from typing import Any

import selfplay
from selfplay.core.seeds import derive
from selfplay.evaluation.intervals import average, rate
from selfplay.results.tables import percentage
from selfplay.runs.folder import RunFolder

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "proposer"
DIGITS = runpy.run_path(str(EXAMPLE / "digits.py"))
ARMS = ("self-play", "frozen", "random")
PAIRS = (("untrained", "random"), ("random", "frozen"), ("frozen", "self-play"), ("random", "self-play"))


def run(command: Callable[..., RunFolder], folder: Path, *overrides: str) -> RunFolder:
    found = RunFolder(folder)
    if not found.has_begun or found.status() != "finished":
        with chdir(EXAMPLE):
            settings = f"hydra.searchpath=[file://{EXAMPLE}]", "env=digits", "threads=1", "quiet=true"
            command(*settings, *overrides, f"run_dir={folder}")
    return found


def train(folder: Path, seed: int, overrides: Sequence[str]) -> dict[str, RunFolder]:
    """The solver starts untrained and takes the same steps in every arm."""
    settings = f"seed={seed}", "schedule=simultaneous", "logger=none", *overrides
    runs = {"self-play": run(selfplay.train, folder / f"self-play-{seed}", *settings)}
    proposers = {"frozen": f"{runs['self-play'].path}@warm_start", "random": "digits.py:random_proposer"}
    for arm, proposer in proposers.items():
        changes = f"players.proposer={proposer}", "evaluation.games=0"
        runs[arm] = run(selfplay.train, folder / f"{arm}-{seed}", *settings, *changes)
    return runs


def proposals(trained: RunFolder) -> Any:
    """Return a table of a run's tasks, with the share of the solver's attempts at each that succeeded."""
    table = selfplay.load_runs(trained.path).completions
    solved = table[table.role == "solver"].groupby("episode").reward.mean()
    tasks = table[table.role == "proposer"]
    return tasks.assign(solved=tasks.episode.map(solved), valid=tasks.reply.map(DIGITS["is_valid"]))


def describe(tasks: Any) -> str:
    line = f"{len(tasks)} tasks, valid {percentage(*rate(list(map(float, tasks.valid)))[:3])}"
    valid = tasks[tasks.valid]
    if valid.empty:
        return line
    mixed = list(map(float, valid.solved.between(0, 1, inclusive="neither")))
    low = valid[valid.reply.map(max) < "7"]  # the hard tasks
    return (
        f"{line}, {valid.reply.nunique()} distinct, {valid.reply.map(frozenset).nunique()} sets of digits, "
        f"solved {percentage(*average(list(valid.solved), (0, 1))[:3])}, mixed {percentage(*rate(mixed)[:3])}, "
        f"commonest answer {commonest_answer(list(valid.reply))}, "
        f"{len(low)} with an answer below 7, of which solved {low.solved.mean():.1%}"
    )


def commonest_answer(tasks: Sequence[str]) -> str:
    answer, times = Counter(map(max, tasks)).most_common(1)[0]
    return f"{answer} in {times / len(tasks):.1%}"


def unseen_tasks(seen: Collection[str], size: int, seeds: Sequence[int]) -> list[str]:
    """The draw depends on the runs' seeds, so that tuning on other seeds never meets the test."""
    tasks: list[str] = []
    numbers = count()
    while len(tasks) < size:
        task = DIGITS["random_task"](derive("unseen", *seeds, next(numbers)))
        if task not in seen and task not in tasks:
            tasks.append(task)
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/proposer"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tasks", type=int, default=300, help="in the test")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    folder, seeds = arguments.folder.resolve(), arguments.seeds
    runs = {seed: train(folder, seed, arguments.overrides) for seed in seeds}

    seen = set()
    for seed in seeds:
        for arm in ARMS:
            tasks = proposals(runs[seed][arm])
            seen.update(tasks[tasks.split == "train"].reply)
            for (split, stage), part in tasks.groupby(["split", "stage"], sort=False):
                print(f"seed {seed}, {arm}, {split}, {stage}: {describe(part)}", flush=True)

    unseen = unseen_tasks(seen, arguments.tasks, seeds)
    exam = folder / f"test-{derive(*unseen):x}"  # results on other tasks are not reused
    (data := exam / "tasks").mkdir(parents=True, exist_ok=True)
    (data / "test.jsonl").write_text("".join(json.dumps({"example": task}) + "\n" for task in unseen))
    test = f"env.data={data}", "players.proposer=script", f"games={len(unseen)}", "both_ways=false"
    tests = {}
    for seed in seeds:
        solvers = {"untrained": "base"} | {arm: f"{trained.path}@last" for arm, trained in runs[seed].items()}
        for arm, solver in solvers.items():
            where = exam / f"{arm}-{seed}"
            tests[arm, seed] = run(selfplay.evaluate, where, *test, f"players.solver={solver}", f"seed={seed}")
            print(f"seed {seed}, {arm}, unseen: {describe(proposals(tests[arm, seed]))}", flush=True)
    groups = [[seed] for seed in seeds] + ([seeds] if len(seeds) > 1 else [])
    for group in groups:
        for pair in PAIRS:
            (comparison,) = selfplay.compare(*([tests[arm, seed] for seed in group] for arm in pair), policy="solver")
            print(str(comparison).replace(f"{exam}/", ""))


if __name__ == "__main__":
    main()
