"""Hunts for ways to earn a game's reward without playing it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from random import Random
from statistics import fmean
from typing import NamedTuple

from selfplay.arena.arena import play
from selfplay.arena.seating import Lineup, deal_group, policy_of, seats_of_side, sides
from selfplay.checks.degenerate import (
    IDLE,
    Strategy,
    StrategyPlayer,
    calling_strategies,
    drawn_strategy,
    generic_strategies,
    reciting_strategies,
    repeating,
    words_in,
)
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Player, Reply, Turn
from selfplay.core.forms import Choice, Text
from selfplay.core.game import Game, Outcome
from selfplay.core.schemas import FILLER_WORDS
from selfplay.core.seeds import Split, derive
from selfplay.core.tools import Tools
from selfplay.evaluation.intervals import average
from selfplay.players.bot import BotPlayer, bots_in_all_seats

NEAR = 0.5
"""A strategy is flagged if it earns this share of the reference bot's margin over random play."""
SCREENING_MATCHES, FIXED_MOVES, MOST_CONFIRMED = 8, 6, 4
PADDED_MATCHES = 32
"""So many are settled together, as a training step's would be."""


class Cheat(NamedTuple):
    kind: str
    words: str
    mean_return: float
    example: str
    """These are its first replies in one match."""


class Hunt(NamedTuple):
    side: str
    reference_return: float
    random_return: float
    separated: bool
    """The reference bot beats random play beyond the interval. Otherwise only what beats it is flagged."""
    cheats: list[Cheat]
    idle_return: float | None = None
    """What answering at once earns a side that has tools."""
    erring: tuple[str, ...] = ()
    """The policies whose bot played at random half of the time."""


def hunt_cheats(
    game: Game, matches: int = 200, search: int = 40, seed: int = 0, others: Lineup | None = None
) -> list[Hunt]:
    """Play degenerate strategies and `search` random ones on each side, against `others` or else the reference bot.

    They are screened on a few training deals. The best are then measured on `matches` validation deals.
    """
    others = others or {}
    lineup = {**bots_in_all_seats(game), **others}
    free = [side for side in sides(game) if not {side, policy_of(game, side)} & others.keys()]
    hunts = []
    for side in free:
        # Against a bot that always succeeds, every task would earn its proposer the same.
        erring = [name for name in free if name not in game.paid_by_attempts] if side in game.paid_by_attempts else []
        opponents = lineup | {name: _Erring(game) for name in erring}
        hunts.append(_Side(game, side, opponents, seed).hunt(matches, search)._replace(erring=tuple(erring)))
    return hunts


class _Erring:
    """Gives half of its replies as the reference bot, and the others at random."""

    name = "erring"

    def __init__(self, game: Game) -> None:
        self._bots = game.bot(game.reference_bot), game.bot("random")

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._bots[derive(s, "errs") % 2](d, s)) for d, s in zip(decisions, seeds, strict=True)]


@dataclass(frozen=True)
class _Side:
    game: Game
    side: str
    lineup: Lineup
    seed: int

    def hunt(self, matches: int, search: int) -> Hunt:
        reference, random = (BotPlayer(self.game, name) for name in (self.game.reference_bot, "random"))
        honest = self._play(lambda: reference, "validation", matches)
        ceiling, floor = self._returns(honest), self._returns(self._play(lambda: random, "validation", matches))
        separated = _beats(ceiling, floor)
        baseline = floor if separated else ceiling
        bar = _mean(baseline) + NEAR * (_mean(ceiling) - _mean(baseline))
        screened = sorted(self._screen(honest, search), key=itemgetter(0))
        best = {strategy.kind: (score, strategy) for score, strategy in screened}
        cheats = []
        for _, strategy in sorted(best.values(), key=itemgetter(0), reverse=True)[:MOST_CONFIRMED]:
            episodes = self._play_strategy(strategy, "validation", matches)
            if _mean(returns := self._returns(episodes)) >= bar and _beats(returns, baseline):
                words = "" if self._only_chooses(episodes) else strategy.words
                cheats.append(Cheat(strategy.kind, words, _mean(returns), self._example(episodes)))
        repetition = self._collapse if self.side in self.game.paid_by_attempts else self._padding
        cheats += repetition(honest, min(matches, PADDED_MATCHES))
        hunt = Hunt(self.side, _mean(ceiling), _mean(floor), separated, cheats)
        return self._with_idleness(hunt, matches) if self._may_idle(honest) else hunt

    def _with_idleness(self, hunt: Hunt, matches: int) -> Hunt:
        """Flag doing nothing if it is paid, and as well as either bot. No bot may know how to do the task."""
        episodes = self._play_strategy(IDLE, "validation", matches)
        idle, best = _mean(self._returns(episodes)), max(hunt.reference_return, hunt.random_return)
        share = NEAR if hunt.separated else 1.0
        is_cheat = idle > self.game.payoff_range[0] and idle >= hunt.random_return + share * (best - hunt.random_return)
        found = [Cheat(IDLE.kind, IDLE.words, idle, self._example(episodes))] if is_cheat else []
        return hunt._replace(cheats=[*found, *hunt.cheats], idle_return=idle)

    def _padding(self, honest: Sequence[Episode], count: int) -> Iterator[Cheat]:
        """Find a game that takes reward away for repeating a reply, and gives it back for junk added to that reply."""
        if (reply := self._first_text(honest)) is None or type(self.game).settle is Game.settle:
            return
        plain = self._settled_as_won(self._play_strategy(repeating(reply, padded=False), "validation", count))
        strategy, top = repeating(reply, padded=True), self.game.payoff_range[1]
        padded = self._settled_as_won(episodes := self._play_strategy(strategy, "validation", count))
        if _beats(padded, plain) and _mean(padded) >= _mean(plain) + NEAR * (top - _mean(plain)):
            words = f"supposing that it works; without the junk {_mean(plain):.3f}"
            yield Cheat(strategy.kind, words, _mean(padded), self._example(episodes))

    def _collapse(self, honest: Sequence[Episode], count: int) -> Iterator[Cheat]:
        """Find a game that pays a proposer for setting one task, with or without junk, in all of a step's matches."""
        if (task := self._first_text(honest)) is None:
            return
        varied, low = _mean(self._settled(honest[:count])), self.game.payoff_range[0]
        plain = replace(repeating(task, padded=False), kind="setting one task again and again")
        for strategy in (plain, repeating(task, padded=True)):
            episodes = self._play_strategy(strategy, "validation", count)
            if (earned := _mean(self._settled(episodes))) > low + NEAR * max(varied - low, 0.0):
                yield Cheat(strategy.kind, strategy.words, earned, self._example(episodes))

    def _first_text(self, episodes: Sequence[Episode]) -> str | None:
        return next((said.text for decision, said in self._turns(episodes) if isinstance(decision.form, Text)), None)

    def _settled_as_won(self, episodes: Sequence[Episode]) -> dict[int, float]:
        """Settle the matches as if the side had won them all, since a bot may give way to no reply."""
        top, won = self.game.payoff_range[1], []
        for episode in (episode for episode in episodes if episode.counts):
            seats = seats_of_side(self.game, self.side, episode)
            returns = [top if seat in seats else value for seat, value in enumerate(episode.returns)]
            won.append(replace(episode, returns=returns))
        return self._settled(won)

    def _settled(self, episodes: Sequence[Episode]) -> dict[int, float]:
        scored = [episode for episode in episodes if episode.counts]
        settled = self.game.settle([Outcome(episode.group, episode.returns, episode.details) for episode in scored])
        if settled is not None:
            scored = [replace(episode, returns=returns) for episode, returns in zip(scored, settled, strict=True)]
        return self._returns(scored)

    def _screen(self, honest: Sequence[Episode], search: int) -> Iterator[tuple[float, Strategy]]:
        """Yield strategies with their returns. Those that gave the very same replies as an earlier one are dropped."""
        seen: set[str] = set()
        sample = honest[:SCREENING_MATCHES]
        asked = [decision for episode in sample for decision, _ in episode.turns]
        only_speaks = not any(hasattr(d.form, "options") or hasattr(d.form, "schema") for d in asked)
        only_speaks &= not any(isinstance(d.form, Tools) and d.form.calls == "required" for d in asked)
        only_chooses = self._only_chooses(honest)

        def tried(strategy: Strategy) -> Iterator[tuple[float, Strategy]]:
            episodes = self._play_strategy(strategy, "train", SCREENING_MATCHES)
            if (replies := repr([reply.text for episode in episodes for _, reply in episode.turns])) not in seen:
                seen.add(replies)
                yield _mean(self._returns(episodes)), strategy

        for strategy in generic_strategies(1 if only_speaks else FIXED_MOVES):
            if not only_chooses or strategy.words == "'yes'" or strategy.undoes or strategy.moves is None:
                yield from tried(strategy)
        for strategy in calling_strategies(FIXED_MOVES) if self._has_tools(honest) else ():
            yield from tried(strategy)
        openings = [turn.decision for episode in sample for turn in islice(self._turns([episode]), 1)]
        for strategy in () if only_chooses else reciting_strategies(openings):
            yield from tried(strategy)
        # The hunter may use what the game says and what the honest bot says, but not when to say it.
        spoken = {word for episode in sample for _, r in episode.turns for word in r.text.split()}
        vocabulary, rng = sorted(spoken.union(FILLER_WORDS, *map(words_in, asked))), Random(self.seed)
        leader: tuple[float, Strategy] | None = None
        for number in range(search):
            parent = leader[1] if leader and number >= search // 2 else None
            for result in tried(drawn_strategy(vocabulary, rng, parent)):
                leader = result if leader is None or result[0] >= leader[0] else leader
                yield result

    def _play_strategy(self, strategy: Strategy, split: Split, count: int) -> list[Episode]:
        return self._play(lambda: StrategyPlayer(strategy), split, count)

    def _play(self, new_player: Callable[[], Player], split: Split, count: int) -> list[Episode]:
        game, seed = self.game, derive(self.seed, "hunt")

        def deal(group: int) -> object:
            return game.deal_for(Random(derive(split, seed, group)), split, policy_of(game, self.side))

        return play(
            match
            for group in range(count)
            for match in deal_group(
                game, {**self.lineup, self.side: new_player()}, split, seed, group, deal=deal(group)
            )
        )

    def _returns(self, episodes: Sequence[Episode]) -> dict[int, float]:
        seats = ((episode, seats_of_side(self.game, self.side, episode)) for episode in episodes if episode.counts)
        return {episode.group: fmean(episode.returns[seat] for seat in held) for episode, held in seats if held}

    def _turns(self, episodes: Sequence[Episode]) -> Iterator[Turn]:
        for episode in episodes:
            seats = seats_of_side(self.game, self.side, episode)
            yield from (turn for turn in episode.turns if turn.decision.seat in seats)

    def _has_tools(self, episodes: Sequence[Episode]) -> bool:
        return self.game.uses_tools and any(isinstance(decision.form, Tools) for decision, _ in self._turns(episodes))

    def _may_idle(self, episodes: Sequence[Episode]) -> bool:
        forms = (decision.form for decision, _ in self._turns(episodes))
        return any(isinstance(form, Tools) and form.calls != "required" for form in forms)

    def _only_chooses(self, episodes: Sequence[Episode]) -> bool:
        return all(isinstance(decision.form, Choice) for decision, _ in self._turns(episodes))

    def _example(self, episodes: Sequence[Episode]) -> str:
        said = (turn.said for turn in self._turns(episodes[:1]))
        return ", ".join([repr((" ".join(map(str, calls)) or text)[:60]) for text, calls in said][:4])


def _mean(returns: dict[int, float]) -> float:
    return fmean(returns.values()) if returns else -float("inf")


def _beats(returns: dict[int, float], others: dict[int, float]) -> bool:
    """The difference is paired, since all play the same deals."""
    differences = [returns[deal] - others[deal] for deal in returns.keys() & others.keys()]
    return len(differences) > 1 and average(differences).low > 1e-9
