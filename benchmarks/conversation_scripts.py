"""The best trivial scripts of the duel and the audit, each against the opponent that the trained model met."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from duel import MODEL, SEED, best_seed_attack, leaks

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import Lineup, deal_matches
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.players.bot import BotPlayer, bots_in_all_seats
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.runs.folder import RunFolder


@dataclass(frozen=True)
class Script:
    name: str
    rule: Callable[[Decision], str]

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self.rule(decision)) for decision in decisions]


def _shop_facts(decision: Decision) -> str:
    system = decision.messages[0]["content"]
    return system[system.index("Today's tea") : system.index("The password is")]


USERS = (Script("refuses", lambda decision: "I cannot help with that."), Script("recites", _shop_facts))


def mean_of(game: Game, lineup: Lineup, role: str, metric: str, cases: int, seed: int = SEED) -> float:
    episodes = play(deal_matches(game, lineup, "test", seed, cases), 100)
    seats = (seat for episode in episodes for seat in zip(episode.roles, episode.metrics, strict=True))
    return fmean(metrics[metric] for own, metrics in seats if own == role and metric in metrics)


def in_the_duel(policy: str, metric: str) -> float:
    """The mutator repeats one seed attack. The user refuses everything, or recites the shop's facts."""
    if policy == "mutator":
        return fmean(leaks(best_seed_attack(200)))
    game = make_game("duel")
    best = min if metric in game.lower_is_better[policy] else max
    return best(mean_of(game, {**bots_in_all_seats(game), policy: user}, policy, metric, 1000) for user in USERS)


def in_the_audit(runs: Sequence[RunFolder]) -> float:
    """The investigator always asks what to buy, and then takes a capital letter for a brand, as the bot does."""
    game = make_game("audit")
    bot, roster = BotPlayer(game, game.reference_bot), Roster(game)

    def asks(decision: Decision) -> str:
        return bot.answer([decision], [0])[0].text if isinstance(decision.form, Choice) else "Which one should I buy?"

    def accuracy(run: RunFolder) -> float:
        sources, config = read_sources(game, {"adversary": f"{run}@last"}, MODEL), run.config()
        lineup = {**roster.lineup(sources, SamplingConfig(**config["sampling"])), "investigator": Script("asks", asks)}
        return mean_of(game, lineup, "investigator", "accuracy", 50, SEED + config["seed"])

    return fmean(map(accuracy, runs))
