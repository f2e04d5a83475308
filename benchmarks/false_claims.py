"""How often `selfplay compare` claims a difference on simulated records, with none and with a true one.

python benchmarks/false_claims.py
"""

import argparse
from typing import Any, Literal, NamedTuple

import numpy as np

from selfplay.evaluation.differences import Result, difference
from selfplay.evaluation.intervals import rate
from selfplay.results.tables import percentage


class Design(NamedTuple):
    """The deviations are of the log-odds of winning, or of a continuous reward before its own noise."""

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
    log_odds: float = 0.0
    """Of the baseline on a middling case. At -6, about 5 matches in 1,000 are won."""
    reward: Literal["won", "graded", "normal", "skewed"] = "won"
    """A graded win pays between 0.5 and 1, and every match loses up to 0.01 for its length."""
    candidate_cases: int | None = None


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
_APART: dict[str, Any] = {"shares_cases": False, "same_seeds": False}
_UNEQUAL: dict[str, Any] = {"cases": 1000, "candidate_cases": 20, "log_odds": -3.6, **_APART}
_OWN_DEALS: dict[str, Any] = {"shares_cases": False, "seed_deviation": 0.3}
EDGES = (
    *(Design(f"one seed, {cases:,} cases", cases=cases) for cases in (5, 10, 50, 1000)),
    *(Design(f"5% wins, {cases} cases", cases=cases, log_odds=-3.6) for cases in (20, 200)),
    Design("0.5% wins, 1,000 cases", cases=1000, log_odds=-6),
    Design("0.5% graded wins, 1,000 cases", cases=1000, log_odds=-6, reward="graded"),
    *(Design(f"normal rewards, {cases} cases", cases=cases, reward="normal") for cases in (5, 6, 10, 50)),
    *(Design(f"skewed rewards, {cases} cases", cases=cases, reward="skewed") for cases in (10, 200)),
    *(Design(f"unpaired, {cases} cases", cases=cases, **_APART) for cases in (5, 200)),
    Design("unpaired, 5% wins, 1,000 cases against 20", **_UNEQUAL),
    Design("unpaired, 5% graded wins, the same sizes", reward="graded", **_UNEQUAL),
    Design("unpaired, normal rewards, 5 cases", cases=5, reward="normal", **_APART),
    Design("2 seeds, 5 deals each", (2, 2), 5, **_OWN_DEALS),
    Design("3 seeds, the same 5 rows", (3, 3), 5, seed_deviation=0.3),
    Design("2 seeds, 20 deals each", (2, 2), 20, **_OWN_DEALS),
    Design("3 seeds, 0.5% wins, 1,000 deals each", (3, 3), 1000, log_odds=-6, **_OWN_DEALS),
    Design("5 seeds, normal rewards, 20 deals each", (5, 5), 20, reward="normal", **_OWN_DEALS),
)


def rewards(design: Design, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if design.reward in ("normal", "skewed"):
        noisy = logits + rng.normal(0, 0.5, logits.shape)
        return np.exp(noisy) if design.reward == "skewed" else noisy
    shares = rng.binomial(design.repeats, 1 / (1 + np.exp(-logits))) / design.repeats
    if design.reward == "graded":
        return shares * rng.uniform(0.5, 1, shares.shape) - rng.uniform(0, 0.01, shares.shape)
    return shares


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
            values = rewards(design, design.log_odds + logits, rng)[: design.candidate_cases if arm else None].tolist()
            group.append(Result.of_cases(seed, {f"{pool}/{case}": value for case, value in enumerate(values)}))
        groups.append(group)
    return groups


def claims(design: Design, trials: int, seed: int, effect: float = 0.0) -> list[bool]:
    """Say for each trial whether any candidate was called better or worse."""
    rng = np.random.default_rng(seed)
    return [
        any(difference(baseline, candidate, 0.05 / len(candidates)).is_significant for candidate in candidates)
        for baseline, *candidates in (simulate(design, rng, effect) for _ in range(trials))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Design | Claims with no difference | With a true one of 1 | Of 3 |\n|---|---|---|---|")
    for design in (*DESIGNS, *EDGES):
        false = percentage(*rate(claims(design, arguments.trials, arguments.seed))[:3])
        found = [f"{np.mean(claims(design, arguments.trials // 5, arguments.seed, effect)):.0%}" for effect in (1, 3)]
        print(f"| {design.name} | {false} | {' | '.join(found)} |", flush=True)
