"""The match loop."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from selfplay.core.episode import NOBODY, Episode, Player, Reply, Turn
from selfplay.core.game import Decision, Ending, State
from selfplay.core.seeds import nth


class Match(NamedTuple):
    """A state ready to play, a player for each seat, and the seed of the players' draws."""

    state: State
    players: Sequence[Player]
    seed: int
    group: int = 0


class _Record(NamedTuple):
    turns: list[Turn]
    earned: list[float]


def play(matches: Iterable[Match], in_flight: int = 1024) -> list[Episode]:
    """Play every match to its end, at most `in_flight` at a time. Episodes come back in the order given."""
    return list(play_lazily(matches, in_flight))


def play_lazily(matches: Iterable[Match], in_flight: int) -> Iterator[Episode]:
    """As `play`, holding only one wave of matches in memory."""
    waiting = iter(matches)
    while wave := list(islice(waiting, in_flight)):
        records = [_Record([], []) for _ in wave]
        live = list(zip(wave, records, strict=True))
        for _ in range(wave[0].state.game.max_turns):
            live = [(match, record) for match, record in live if not match.state.done]
            if not live:
                break
            _play_turn(live)
        yield from map(_episode, wave, records)


def _play_turn(live: Sequence[tuple[Match, _Record]]) -> None:
    asked: dict[Player, tuple[list[Decision], list[int]]] = defaultdict(lambda: ([], []))
    for match, record in live:
        for number, decision in enumerate(match.state.decisions(), start=len(record.turns)):
            decisions, seeds = asked[match.players[decision.seat]]
            decisions.append(decision)
            seeds.append(nth(match.seed, number))
    answers: dict[Player, Iterator[Reply]] = {player: iter(player.answer(*batch)) for player, batch in asked.items()}
    for match, record in live:
        replies = {}
        for decision in match.state.decisions():
            reply = next(answers[match.players[decision.seat]])
            record.turns.append(Turn(decision, reply))
            replies[decision.seat] = reply.text
        if match.state.game.pays_per_turn:
            paid = match.state.payoffs()
            record.earned.extend(paid[seat] for seat in replies)
        if any(reply.failure for _, reply in record.turns[-len(replies) :]):
            match.state.ending = Ending("player_failed", "discarded")
        else:
            match.state.apply(replies)


def _episode(match: Match, record: _Record) -> Episode:
    state, seats = match.state, range(len(match.state.roles))
    ending = state.ending or Ending("turn_limit", "truncated")
    counts = ending.kind != "discarded"
    present = [not counts or state.takes_part(seat) for seat in seats]
    return Episode(
        seed=match.seed,
        group=match.group,
        roles=state.roles,
        players=tuple(player.name if there else NOBODY for player, there in zip(match.players, present, strict=True)),
        turns=record.turns,
        earned=record.earned,
        returns=state.returns() if counts else [0.0 for _ in seats],
        metrics=[state.metrics(seat) if counts and present[seat] else {} for seat in seats],
        unreadable=state.unreadable,
        ending=ending,
        peers=[state.peers(seat) for seat in seats],
        details=state.details() if counts else {},
    )
