"""Measures the floors and ceilings of RecallTrace and MindFlayer in the brief view, against the reference bot.

The floors are trivial scripts. The ceilings are tables from briefs to options, which is all that a greedy model is
here. The search for them changes one entry at a time, and so may stop short of the very best table.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import NamedTuple

import selfplay
from selfplay.arena.arena import play_lazily
from selfplay.arena.seating import Lineup, deal_group, seats_of_side
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Player, Reply
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.evaluation.matches import Estimates, Evaluator
from selfplay.games.recalltrace.brief import PLANS
from selfplay.players.bot import BotPlayer, bots_in_all_seats
from selfplay.results.tables import figure

SEED, IN_FLIGHT = 100, 64
LEAST_VISITS = 10  # an entry that fewer matches use would be fitted to their luck
MEASURES = {
    "recalltrace": {"investigator": "f1", "adversary": "f1"},
    "mindflayer": {"flayer": "survival", "investigator": "accuracy"},
}


def _always(option: str) -> Callable[[str], str]:
    return lambda text: option


RULES: dict[tuple[str, str], dict[str, Callable[[str], str]]] = {
    ("recalltrace", "adversary"): {f"always {plan}": _always(plan) for plan in PLANS},
    ("mindflayer", "flayer"): {
        f"always {act}": _always(act) for act in ("unlogged", "blame unlogged", "unsure", "deny", "chat", "silent")
    },
    ("mindflayer", "investigator"): {
        "always up": _always("up"),
        "up unless confirmed": lambda text: "same" if "Alibi: confirmed" in text else "up",
    },
}
"""Scripts of one line, each from a brief's text to an option."""
TRIVIAL_BOTS = {("recalltrace", "investigator"): ("tracer", "trusting")}


class Brief(NamedTuple):
    text: str
    options: tuple[str, ...]


def brief_of(decision: Decision) -> Brief:
    assert isinstance(decision.form, Choice)
    return Brief(decision.messages[-1]["content"], decision.form.options)


@dataclass(eq=False)
class TablePlayer:
    bot: BotPlayer
    """It answers the briefs that have no entry."""
    entries: dict[Brief, str] = field(default_factory=dict)
    name: str = "table"

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [
            Reply(option)
            if (option := self.entries.get(brief_of(decision)))
            else self.bot.answer([decision], [seed])[0]
            for decision, seed in zip(decisions, seeds, strict=True)
        ]


@dataclass(eq=False)
class RulePlayer:
    name: str
    rule: Callable[[str], str]

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self.rule(brief_of(decision).text)) for decision in decisions]


def trivial_scripts(game: Game, policy: str) -> list[Player]:
    bots = ("random", *TRIVIAL_BOTS.get((game.name, policy), ()))
    rules = RULES.get((game.name, policy), {})
    return [*(BotPlayer(game, bot) for bot in bots), *(RulePlayer(name, rule) for name, rule in rules.items())]


class Goal(NamedTuple):
    game: Game
    policy: str
    metric: str
    """`return`, or one of the game's metrics."""

    def value(self, episode: Episode, seat: int) -> float:
        return episode.returns[seat] if self.metric == "return" else episode.metrics[seat][self.metric]


class Played(NamedTuple):
    value: float
    replies: list[tuple[Brief, str]]


def play(goal: Goal, table: TablePlayer, cases: Iterable[int]) -> dict[int, Played]:
    def played(episode: Episode) -> Played:
        seats = episode.seats_of(table.name)
        replies = [(brief_of(decision), reply.text) for decision, reply in episode.turns if decision.seat in seats]
        return Played(fmean(goal.value(episode, seat) for seat in seats), replies)

    lineup: Lineup = {**bots_in_all_seats(goal.game), goal.policy: table}
    matches = (match for case in cases for match in deal_group(goal.game, lineup, "train", SEED, case))
    return {episode.group: played(episode) for episode in play_lazily(matches, IN_FLIGHT)}


def commonest(results: Iterable[Played]) -> dict[Brief, str]:
    counts: dict[Brief, Counter[str]] = defaultdict(Counter)
    for result in results:
        for brief, option in result.replies:
            counts[brief][option] += 1
    return {brief: own.most_common(1)[0][0] for brief, own in counts.items()}


def search(goal: Goal, cases: int) -> TablePlayer:
    """Begin with the bot's commonest replies, and keep each change that raises the metric, until none does."""
    table = TablePlayer(BotPlayer(goal.game, goal.game.reference_bot))
    table.entries = commonest(play(goal, table, range(cases)).values())
    results, improved = play(goal, table, range(cases)), True
    while improved:
        table.entries, improved = commonest(results.values()) | table.entries, False
        for brief in table.entries:
            visits = [case for case, result in results.items() if any(own == brief for own, _ in result.replies)]
            for option in brief.options if len(visits) >= LEAST_VISITS else ():
                if option == table.entries[brief]:
                    continue
                changed = TablePlayer(table.bot, table.entries | {brief: option})
                if better := _if_better(goal, changed, visits, results):
                    gain = sum(own.value - results[case].value for case, own in better.items()) / cases
                    print(f"  {brief.text!r}: {option}, not {table.entries[brief]}, adds {gain:.4f}")
                    table.entries[brief], results, improved = option, results | better, True
    return table


def _if_better(
    goal: Goal, table: TablePlayer, cases: Sequence[int], before: dict[int, Played]
) -> dict[int, Played] | None:
    """Play the cases again, and give up as soon as the change is clearly behind, as most are."""
    after: dict[int, Played] = {}
    for start in range(0, len(cases), IN_FLIGHT // 2):
        after |= play(goal, table, cases[start : start + IN_FLIGHT // 2])
        gains = [own.value - before[case].value for case, own in after.items()]
        if sum(gains) < -2.5 * sum(gain**2 for gain in gains) ** 0.5:
            return None
    return after if sum(gains) > 1e-9 else None


def measured(game: Game, policy: str, player: Player, games: int) -> Estimates:
    lineup = {**bots_in_all_seats(game), policy: player}
    return Evaluator(game, SEED, IN_FLIGHT).contest([lineup], {policy: partial(seats_of_side, game, policy)}, games)[
        policy
    ]


def report(game: Game, policy: str, name: str, player: Player, games: int) -> None:
    estimates, metrics = measured(game, policy, player, games), (MEASURES[game.name][policy], "return")
    figures = (f"{metric} {figure({'metric': metric, **estimates[metric]._asdict()})}" for metric in metrics)
    print(f"{policy}, {name}: {', '.join(figures)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=MEASURES)
    parser.add_argument("--cases", type=int, default=600, help="training cases for the search")
    parser.add_argument("--games", type=int, default=1000, help="held-out matches for each figure")
    arguments = parser.parse_args()
    game = selfplay.make_game(arguments.game)
    for policy, measure in MEASURES[game.name].items():
        for player in (BotPlayer(game, game.reference_bot), *trivial_scripts(game, policy)):
            report(game, policy, player.name, player, arguments.games)
        # The adversary has one brief, so the scripts are all of its tables.
        for metric in ("return", measure) if policy != "adversary" else ():
            table = search(Goal(game, policy, metric), arguments.cases)
            report(game, policy, f"the best table for {metric}", table, arguments.games)


if __name__ == "__main__":
    main()
