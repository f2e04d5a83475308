"""Compares `rows.order=prioritised` with shuffled passes: the tokens that each needs to reach one held-out reward.

Each reply is one token, which must be the row's city. Two fifths of the training rows are too easy for SmolLM2-135M,
two fifths cannot be answered, and the held-out rows are all of the kind that makes up the last fifth.
A run ends when it has reached the higher target. Finished runs in the folder are reused.
"""

import argparse
import json
import math
from collections.abc import Iterator
from itertools import pairwise, permutations, product
from pathlib import Path
from random import Random
from statistics import fmean

import selfplay
from selfplay.evaluation.intervals import average
from selfplay.runs.folder import Row, RunFolder

CITIES = (
    "Amsterdam Athens Atlanta Beijing Berlin Boston Cairo Chicago Dallas Delhi Denver Detroit Dublin Florence Geneva "
    "Houston Lima Lisbon London Madrid Melbourne Miami Milan Moscow Munich Nairobi Oslo Oxford Paris Prague Rome "
    "Seattle Seoul Sydney Tokyo Toronto Venice Vienna Warsaw"
)
"""Each is one token after a space."""
KINDS = {
    "easy": [("{a} to {b}. {a} to {b}.", "{a} to")],
    "hard": [("I left {a} on day {day}.", "You are in")],
    "learnable": [
        ("{a}, then {b}.", "Last stop:"),
        ("{b} after {a}.", "Last stop:"),
        ("I left {a} for {b}.", "You are in"),
        ("{a} to {b}.", "Arrival in"),
    ],
}
"""The user's message and the start of the reply, which should go on with the city `b`."""
COUNTS = [("test", "learnable", 150), ("validation", "learnable", 10)]
COUNTS += [("train", "learnable", 200), ("train", "easy", 400), ("train", "hard", 400)]
TARGETS = (0.8, 0.9)
ORDERS = ("shuffled", "prioritised")
COSTS = ("tokens_played", "tokens_computed")
SETTINGS = (
    "env=task",
    "env.reward={name:contains,field:city}",
    "sampling.max_tokens=1",
    "schedule.steps=4",
    "rounds=25",
    "evaluation.games=150",
    "evaluation.validation_games=0",
    "logger=none",
)


def rows() -> Iterator[Row]:
    """No two rows have the same pair of cities."""
    rng, pairs = Random(0), list(permutations(CITIES.split(), 2))
    rng.shuffle(pairs)
    for split, kind, count in COUNTS:
        for number in range(count):
            fields = dict(zip("ab", pairs.pop(), strict=True), day=number)
            asked, begun = (text.format(**fields) for text in KINDS[kind][number % len(KINDS[kind])])
            chat = zip(("system", "user", "assistant"), ("Answer.", asked, begun), strict=True)
            prompt = [{"role": role, "content": content} for role, content in chat]
            yield {"prompt": prompt, "city": fields["b"], "split": split}


def is_held_out_reward(row: Row) -> bool:
    return row["kind"] == "eval" and row["metric"] == "return"


def has_arrived(row: Row) -> bool:
    return is_held_out_reward(row) and row["mean"] >= TARGETS[-1]


def train(folder: Path, order: str, seed: int) -> RunFolder:
    run = RunFolder(folder / f"{order}-{seed}")
    if not run.has_begun or run.info()["status"] != "finished":
        words = f"env.data={folder / 'rows.jsonl'}", f"rows.order={order}", f"seed={seed}", f"run_dir={run.path}"
        selfplay.train(*SETTINGS, *words, callbacks=[has_arrived])
    return run


def tokens_to_target(run: RunFolder, target: float, cost: str) -> float:
    """Interpolate between the evaluations around the first one that reaches the target. Without one, it is NaN."""
    spent, curve = 0.0, []
    for row in run.metrics:
        spent += row.get(cost, 0)
        if is_held_out_reward(row):
            curve.append((spent, row["mean"]))
    for (before, low), (after, high) in pairwise(curve):
        if low < target <= high:
            return before + (after - before) * (target - low) / (high - low)
    return math.nan


def describe(run: RunFolder) -> str:
    steps = [row for row in run.metrics if row["kind"] == "train"]
    rewards = [f"{row['mean']:.2f}" for row in run.metrics if is_held_out_reward(row)]
    ties = fmean(step["no_signal_share"] for step in steps)
    return f"{run.path.name}: {len(steps)} steps, {ties:.0%} of groups tied; held out {' '.join(rewards)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/prioritised-rows"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows()))
    runs = {(seed, order): train(folder, order, seed) for seed, order in product(arguments.seeds, ORDERS)}
    print("\n".join(map(describe, runs.values())))
    for target, cost in product(TARGETS, COSTS):
        needed = [[tokens_to_target(runs[seed, order], target, cost) for order in ORDERS] for seed in arguments.seeds]
        ratios = [prioritised / shuffled for shuffled, prioritised in needed]
        by_seed = (f"{ours:,.0f} / {passes:,.0f} = {ours / passes:.2f}" for passes, ours in needed)
        line = f"{cost} to reach {target}, prioritised over shuffled: {'; '.join(by_seed)}"
        if len(ratios) > 1 and all(map(math.isfinite, ratios)):
            mean, low, high = map(math.exp, average([math.log(ratio) for ratio in ratios])[:3])
            line += f"; geometric mean {mean:.2f} ({low:.2f} to {high:.2f})"
        print(line)


if __name__ == "__main__":
    main()
