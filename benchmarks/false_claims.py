"""How often `selfplay compare` claims a difference on simulated records, with none and with a true one.

python benchmarks/false_claims.py
"""

import argparse
from typing import NamedTuple

import numpy as np

from selfplay.evaluation.differences import Result, difference
from selfplay.evaluation.intervals import rate
from selfplay.runs.tables import percentage


class Design(NamedTuple):
    """Matches are won or lost. The deviations are of the log-odds of winning."""

    name: str
    seeds: tuple[int, int] = (1, 1)
    cases: int = 200
    repeats: int = 1
    shares_cases: bool = True
    """Whether all seeds meet the same rows, or each has deals of its own."""
    same_seeds: bool = True
    seed_deviation: float = 0.0
    case_deviation: float = 1.0
    interaction: float = 0.7
    """How much a method is better on some cases and worse on others, under all its seeds."""
    candidates: int = 1


DESIGNS = (
    Design("one seed, 200 cases"),
    Design("one seed, 20 cases", cases=20),
    Design("one seed, 10 rows played 100 times", cases=10, repeats=100),
    Design("2 seeds, 200 deals each", (2, 2), shares_cases=False, seed_deviation=0.3),
    Design("3 seeds, 200 deals each", (3, 3), shares_cases=False, seed_deviation=0.3),
    Design("2 seeds, the same 200 rows", (2, 2), seed_deviation=0.3),
    Design("3 seeds, the same 200 rows", (3, 3), seed_deviation=0.3),
    Design("3 seeds that hardly differ, the same 200 rows", (3, 3)),
    Design("2 seeds, 10 rows played 100 times", (2, 2), cases=10, repeats=100, seed_deviation=0.3),
    Design("3 seeds, 10 rows played 100 times", (3, 3), cases=10, repeats=100, seed_deviation=0.3),
    Design("5 seeds, 10 rows played 100 times", (5, 5), cases=10, repeats=100, seed_deviation=0.3),
    Design("3 seeds against 5 others, the same 200 rows", (3, 5), same_seeds=False, seed_deviation=0.3),
    Design("2 seeds against 3 others, 200 deals each", (2, 3), 200, 1, False, False, seed_deviation=0.3),
    Design("four candidates against one, one seed, 200 cases", candidates=4),
)


def simulate(design: Design, rng: np.random.Generator, effect: float = 0.0) -> list[list[Result]]:
    """Draw the baseline's results and then each candidate's, whose log-odds are higher by `effect`."""
    difficulty = rng.normal(0, design.case_deviation, (2 * sum(design.seeds), design.cases))
    groups = []
    for arm in range(1 + design.candidates):
        suits = rng.normal(0, design.interaction, difficulty.shape)
        first_seed = 0 if design.same_seeds or not arm else design.seeds[0]
        group = []
        for seed in range(first_seed, first_seed + design.seeds[bool(arm)]):
            pool = 0 if design.shares_cases else seed
            logits = difficulty[pool] + suits[pool] + rng.normal(0, design.seed_deviation) + effect * bool(arm)
            shares = rng.binomial(design.repeats, 1 / (1 + np.exp(-logits))) / design.repeats
            group.append(Result.of_cases(seed, {f"{pool}/{case}": share for case, share in enumerate(shares.tolist())}))
        groups.append(group)
    return groups


def claims(design: Design, trials: int, seed: int, effect: float = 0.0) -> list[bool]:
    """Say for each trial whether any candidate was called better or worse."""
    rng = np.random.default_rng(seed)
    return [
        any(difference(baseline, candidate, 0.05 / len(candidates)).is_shown for candidate in candidates)
        for baseline, *candidates in (simulate(design, rng, effect) for _ in range(trials))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effect", type=float, default=1.0, help="in log-odds; 1 is about 19 points of win rate")
    arguments = parser.parse_args()
    print("| Design | Claims with no difference | Claims with a true one |\n|---|---|---|")
    for design in DESIGNS:
        rates = (rate(claims(design, arguments.trials, arguments.seed, effect)) for effect in (0, arguments.effect))
        print(f"| {design.name} | {' | '.join(percentage(*estimate[:3]) for estimate in rates)} |", flush=True)
