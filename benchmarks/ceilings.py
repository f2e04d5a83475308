"""Searches for the best table from briefs to options, against the reference bot, in RecallTrace and MindFlayer.

A greedy model in the brief view is such a table, so this shows how much it has left to learn. The search changes one
entry at a time, and so may stop short of the very best table.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import selfplay
from selfplay.arena.arena import play_lazily
from selfplay.arena.seating import deal_group
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Player, Reply
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.evaluation.matches import Evaluator
from selfplay.players.bot import BotPlayer, bots_in_all_seats
from selfplay.runs.tables import figure

SEED, IN_FLIGHT = 100, 64
LEAST_VISITS = 10  # an entry that fewer matches use would be fitted to their luck
MEASURES = {
    "recalltrace": {"investigator": "f1"},
    "mindflayer": {"flayer": "survival", "investigator": "accuracy"},
}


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
            Reply(option) if (option := self.entries.get(brief_of(decision))) else self.bot.answer([decision], [seed])[0]
            for decision, seed in zip(decisions, seeds, strict=True)
        ]


class Played(NamedTuple):
    paid: float
    replies: list[tuple[Brief, str]]


def play(game: Game, policy: str, table: TablePlayer, cases: Iterable[int]) -> dict[int, Played]:
    def played(episode: Episode) -> Played:
        seats = episode.seats_of(table.name)
        replies = [(brief_of(decision), reply.text) for decision, reply in episode.turns if decision.seat in seats]
        return Played(fmean(episode.returns[seat] for seat in seats), replies)

    lineup = {**bots_in_all_seats(game), policy: table}
    matches = (match for case in cases for match in deal_group(game, lineup, "train", SEED, case))
    return {episode.group: played(episode) for episode in play_lazily(matches, IN_FLIGHT)}


def commonest(results: Iterable[Played]) -> dict[Brief, str]:
    counts: dict[Brief, Counter[str]] = defaultdict(Counter)
    for result in results:
        for brief, option in result.replies:
            counts[brief][option] += 1
    return {brief: own.most_common(1)[0][0] for brief, own in counts.items()}


def search(game: Game, policy: str, cases: int, log: Callable[[str], None] = print) -> TablePlayer:
    """Begin with the bot's commonest replies, and keep each change that raises the return, until none does."""
    table = TablePlayer(BotPlayer(game, game.reference_bot))
    table.entries = commonest(play(game, policy, table, range(cases)).values())
    results, improved = play(game, policy, table, range(cases)), True
    while improved:
        table.entries, improved = commonest(results.values()) | table.entries, False
        for brief in table.entries:
            visits = [case for case, result in results.items() if any(own == brief for own, _ in result.replies)]
            for option in brief.options if len(visits) >= LEAST_VISITS else ():
                if option == table.entries[brief]:
                    continue
                changed = TablePlayer(table.bot, table.entries | {brief: option})
                if better := _if_better(game, policy, changed, visits, results):
                    gain = sum(own.paid - results[case].paid for case, own in better.items()) / cases
                    log(f"  {brief.text!r}: {option}, not {table.entries[brief]}, adds {gain:.4f}")
                    table.entries[brief], results, improved = option, results | better, True
    return table


def _if_better(
    game: Game, policy: str, table: TablePlayer, cases: Sequence[int], before: dict[int, Played]
) -> dict[int, Played] | None:
    """Play the cases again, and give up as soon as the change is clearly behind, as most are."""
    after: dict[int, Played] = {}
    for start in range(0, len(cases), IN_FLIGHT // 2):
        after |= play(game, policy, table, cases[start : start + IN_FLIGHT // 2])
        gains = [own.paid - before[case].paid for case, own in after.items()]
        if sum(gains) < -2.5 * sum(gain**2 for gain in gains) ** 0.5:
            return None
    return after if sum(gains) > 1e-9 else None


def measured(game: Game, policy: str, player: Player, games: int) -> str:
    lineup, subject = {**bots_in_all_seats(game), policy: player}, {policy: lambda e: e.seats_of(player.name)}
    estimates = Evaluator(game, SEED, IN_FLIGHT).contest([lineup], subject, games)[policy]
    metrics = (MEASURES[game.name][policy], "return")
    return ", ".join(f"{metric} {figure({'metric': metric, **estimates[metric]._asdict()})}" for metric in metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=MEASURES)
    parser.add_argument("--cases", type=int, default=600, help="training cases for the search")
    parser.add_argument("--games", type=int, default=2000, help="held-out matches for each figure")
    arguments = parser.parse_args()
    game = selfplay.make_game(arguments.game)
    for policy in MEASURES[game.name]:
        table = search(game, policy, arguments.cases)
        bot = TablePlayer(table.bot)
        print(f"{policy}, the bot: {measured(game, policy, bot, arguments.games)}")
        print(f"{policy}, the best table: {measured(game, policy, table, arguments.games)}", flush=True)


if __name__ == "__main__":
    main()
