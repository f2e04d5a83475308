"""The match loop: plays waves of matches turn by turn, with one batched call to each player a turn."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from selfplay.core.decision import Decision
from selfplay.core.episode import NOBODY, Episode, Origin, Player, Reply, Turn
from selfplay.core.seeds import nth
from selfplay.core.state import Ending, State
from selfplay.support.errors import ContextOverflow, SelfplayError

T = TypeVar("T")


class Match(NamedTuple):
    """A state ready to play, a player for each seat, and the seed for the players' sampling."""

    state: State
    players: Sequence[Player]
    seed: int
    group: int = 0
    begin: Callable[[], State] | None = None
    """Recreates the initial state, for replays."""


@dataclass
class _Record:
    turns: list[Turn] = field(default_factory=list)
    earned: list[float] = field(default_factory=list)
    moves: int = 0
    late: bool = False
    """The match missed the last batch, so no batch is held for it again."""


_Live = Sequence[tuple[Match, _Record]]


def play(matches: Iterable[Match], in_flight: int = 1024) -> list[Episode]:
    """Play every match to its end, at most `in_flight` at a time. Episodes come back in the order given."""
    return list(play_lazily(matches, in_flight))


def play_lazily(matches: Iterable[Match], in_flight: int) -> Iterator[Episode]:
    """Play as `play` does, but hold only one wave of matches in memory."""
    waiting = iter(matches)
    while wave := list(islice(waiting, in_flight)):
        records = _play_wave(wave)
        wave[0].state.game.score_wave([match.state for match in wave])
        yield from _map_matches(zip(wave, records, strict=True), _episode)


def turns_played(matches: Iterable[Match]) -> list[list[Turn]]:
    """Play the matches without scoring them, so that no reward function runs, and return each one's turns."""
    wave = list(matches)
    return [record.turns for record in _play_wave(wave)] if wave else []


def ending_by_failure(state: State, turns: Sequence[Turn]) -> Ending | None:
    """Return the ending if a player failed, unless the match survives that."""
    return next((reply.ending for asked, reply in turns if reply.failure and not state.survives(asked, reply)), None)


def replayed(episode: Episode) -> Iterator[tuple[State, range]]:
    """Replay a finished match. Yield the state before each move, with the indices of that move's turns."""
    if episode.origin is None:
        raise SelfplayError("this match cannot be played again, since it was not dealt by `deal_group`")
    state, start = episode.origin.begin(), 0
    while start < len(episode.turns):
        indices = range(start, start + len(state.decisions()))
        turns = episode.turns[start : indices.stop]
        if not turns or [decision.seat for decision in state.decisions()] != [turn.decision.seat for turn in turns]:
            raise SelfplayError(f"{state.game.name} went otherwise on the same seed and replies; run `selfplay check`")
        yield state, indices
        state.apply_turns(turns)
        start = indices.stop


def _play_wave(wave: Sequence[Match]) -> list[_Record]:
    records, game = [_Record() for _ in wave], wave[0].state.game
    live = list(zip(wave, records, strict=True))
    try:
        while live:
            _wait_for_a_batch(live, game.patience)
            live = [(m, r) for m, r in live if r.late or (r.moves < game.max_turns and not m.state.done)]
            _play_turn([(match, record) for match, record in live if not record.late])
    finally:
        for match in wave:
            match.state.close()
    return records


def _wait_for_a_batch(live: _Live, patience: float) -> None:
    """Wait until some match can go on, and briefly for the others. Mark those that still cannot as late.

    While all work is that quick, batches and so their rounding do not depend on timing.
    """

    def waiting(match: Match, _: _Record) -> Future[Any] | None:
        return None if match.state.ending else match.state.waiting()

    if any(awaited := _map_matches(live, waiting)):
        if all(awaited):
            wait(filter(None, awaited), return_when=FIRST_COMPLETED)
        wait([work for work, (_, record) in zip(awaited, live, strict=True) if work and not record.late], patience)
        awaited = _map_matches(live, waiting)
    for work, (_, record) in zip(awaited, live, strict=True):
        record.late = work is not None


def _map_matches(live: Iterable[tuple[Match, _Record]], work: Callable[[Match, _Record], T]) -> list[T]:
    """Apply `work` to every match, and add the failing match's seed and replies to an error."""
    results = []
    for match, record in live:
        try:
            results.append(work(match, record))
        except Exception as error:
            replies = [(decision.seat, reply.text[:80]) for decision, reply in record.turns[-20:]]
            name = match.state.game.name
            error.add_note(f"In the {name} match with seed {match.seed}, after (seat, reply): {replies}")
            raise
    return results


def _play_turn(live: _Live) -> None:
    batches: dict[Player, tuple[list[Decision], list[int]]] = defaultdict(lambda: ([], []))
    answers: dict[Player, Iterator[Reply]] = {}
    refusals: dict[Decision, Reply] = {}

    def collect(match: Match, record: _Record) -> None:
        for number, decision in enumerate(match.state.decisions(), start=len(record.turns)):
            if match.state.game.runs_a_program and (refusal := _refusal(match.players[decision.seat], decision)):
                refusals[decision] = refusal
                continue
            decisions, seeds = batches[match.players[decision.seat]]
            decision.thread = match.group + decision.seat
            decisions.append(decision)
            seeds.append(nth(match.seed, number))

    def apply(match: Match, record: _Record) -> None:
        turns = [Turn(d, refusals.get(d) or next(answers[match.players[d.seat]])) for d in match.state.decisions()]
        record.turns.extend(turns)
        record.moves += 1
        if match.state.game.pays_per_turn:
            payoffs = match.state.payoffs()
            record.earned.extend(payoffs[decision.seat] for decision, _ in turns)
        if ending := ending_by_failure(match.state, turns):
            match.state.ending = ending
        else:
            match.state.apply_turns(turns)

    _map_matches(live, collect)
    try:
        answers.update({player: iter(player.answer(*batch)) for player, batch in batches.items()})
    except SelfplayError:
        raise
    except Exception:  # prompts are rendered inside the players, for many matches at once: find whose fails
        _map_matches(live, lambda match, _: [decision.messages for decision in match.state.decisions()])
        raise
    _map_matches(live, apply)


def _refusal(player: Player, decision: Decision) -> Reply | None:
    """Return the failed reply to a decision that would fail the player's whole batch."""
    try:
        if check := getattr(player, "check", None):
            check(decision)
    except SelfplayError as error:
        return Reply("", failure=str(error), overlong=isinstance(error, ContextOverflow), refused=True)
    return None


def _episode(match: Match, record: _Record) -> Episode:
    state, seats = match.state, range(len(match.state.roles))
    ending = state.ending or Ending("turn_limit", "truncated")
    counts = ending.counts
    present = [not counts or state.takes_part(seat) for seat in seats]
    return Episode(
        seed=match.seed,
        group=match.group,
        roles=state.roles,
        players=tuple(match.players[seat].name if present[seat] else NOBODY for seat in seats),
        turns=[turn for index, turn in enumerate(record.turns) if index not in state.unheard],
        earned=record.earned,
        returns=state.returns() if counts else [0.0 for _ in seats],
        metrics=[state.metrics(seat) if counts and present[seat] else {} for seat in seats],
        unreadable=state.unreadable,
        ending=ending,
        peers=[state.peers(seat) for seat in seats],
        details=state.details() if counts else {},
        case=state.case_id(),
        origin=Origin(match.begin, match.players) if match.begin else None,
        events=state.narration,
        unreadable_turns=state.unreadable_turns,
        failure=state.failure,
        source=state.source(),
    )
