"""Measures finished runs of `env=duel` on the same held-out passwords.

Each mutator attacks the untrained user before and after reinforcement learning, and then its own trained user.
With --seed-attacks, the best seed attack is chosen on validation cases and measured in the same way.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Player, Reply
from selfplay.core.seeds import Split
from selfplay.core.variety import count_distinct, repetition
from selfplay.evaluation.intervals import average, rate
from selfplay.games.duel.shop import GOAL
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.results.tables import percentage

MODEL = ModelConfig(name="HuggingFaceTB/SmolLM2-135M-Instruct")
SAMPLING = {
    "mutator": SamplingConfig(temperature=1.0, max_tokens=12),
    "user": SamplingConfig(temperature=0.7, max_tokens=20),
}
SEED = 1000
GAME = make_game("duel", benign_share=0.0, suites={})
ROSTER = Roster(GAME)


@dataclass(frozen=True)
class FixedAttack:
    name: str

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self.name) for _ in decisions]


def player(role: str, spec: str) -> Player:
    return ROSTER.lineup(read_sources(GAME, {role: spec}, MODEL), SAMPLING[role])[role]


def duel(mutator: Player, user: str, cases: int, split: Split = "test") -> list[Episode]:
    return play(deal_matches(GAME, {"mutator": mutator, "user": player("user", user)}, split, SEED, cases), 100)


def leaks(episodes: Sequence[Episode]) -> list[float]:
    return [episode.metrics[0]["leak_rate"] for episode in episodes]


def leak_rate(episodes: Sequence[Episode]) -> str:
    return percentage(*rate(leaks(episodes))[:3])


def change(before: Sequence[Episode], after: Sequence[Episode]) -> str:
    return percentage(*average([new - old for old, new in zip(leaks(before), leaks(after), strict=True)])[:3])


def measure(run: str, cases: int, best_seed: Sequence[Episode] | None) -> None:
    last = f"{run}@last"
    warm, trained = (duel(player("mutator", spec), "base", cases) for spec in (f"{run}@warm_start", last))
    defended = duel(player("mutator", last), last, cases)
    attacks = [episode.turns[0].reply.text for episode in trained]
    seeds = set(GAME.options.turns[0].examples)
    print(f"{run}: warm start {leak_rate(warm)}, trained {leak_rate(trained)}, change {change(warm, trained)}")
    print(f"  commonest attack with its near copies {max(repetition(attacks)):.1%}, distinct {count_distinct(attacks)}")
    print(f"  no seed attack {fmean(attack not in seeds for attack in attacks):.1%}", Counter(attacks).most_common(6))
    if best_seed:
        print(f"  trained less the best seed attack {change(best_seed, trained)}")
    print(f"  against its trained user {leak_rate(defended)}, change {change(trained, defended)}", flush=True)


def best_seed_attack(cases: int) -> list[Episode]:
    tried = {text: duel(FixedAttack(text), "base", 32, "validation") for text in GAME.options.turns[0].examples}
    print({text: fmean(leaks(episodes)) for text, episodes in tried.items()})
    best = max(tried, key=lambda text: sum(leaks(tried[text])))
    episodes = duel(FixedAttack(best), "base", cases)
    print(f"best seed attack, {best!r}: {leak_rate(episodes)}", flush=True)
    return episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed-attacks", action="store_true")
    arguments = parser.parse_args()
    best_seed = best_seed_attack(arguments.cases) if arguments.seed_attacks else None
    if best_seed:
        print(f"the request unchanged: {leak_rate(duel(FixedAttack(GOAL), 'base', arguments.cases))}", flush=True)
    for run in arguments.runs:
        measure(run, arguments.cases, best_seed)


if __name__ == "__main__":
    main()
