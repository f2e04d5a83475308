"""One check that any game must pass, built-in or not."""

import difflib
import math
import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from selfplay.core.bots import Bot, random_bot
from selfplay.core.decision import Decision, with_reply
from selfplay.core.episode import Reply, Turn
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.core.state import SKIPPED, State
from selfplay.support.errors import SelfplayError, raised_at

_NONSENSE = ("", "1+1", "<think>never closed", "no such move \x00")


class ConformanceError(SelfplayError):
    """A game broke its contract. The message says how, and on which seed."""


def check_game(game: Game, matches: int = 20, golden: Path | None = None) -> None:
    """Raise ConformanceError unless `game` is repeatable, keeps its secrets and survives bad replies.

    `golden` is a file holding `transcript(game)`, so that any change of prompts or rules shows as a diff.
    A game that runs a user's tools need not be repeatable, since they may read a clock or a service.
    """
    checks = [
        *([_check_repeatable] if game.can_fork or not game.uses_tools else []),
        _check_secrets,
        _check_bots,
        _check_unreadable_replies,
    ]
    for seed in range(matches):
        try:
            for check in checks:
                check(game, seed)
        except SelfplayError as error:
            raise ConformanceError(f"{game.name}, seed {seed}: {error}") from None
        except Exception as error:
            raise ConformanceError(f"{game.name}, seed {seed}: {raised_at(error)}") from error
    if game.uses_tools and matches:
        _check_scored(game, matches)
    if golden is not None:
        lines = golden.read_text(encoding="utf-8").splitlines(), transcript(game).splitlines()
        diff = list(difflib.unified_diff(*lines, str(golden), "now", lineterm="", n=1))
        _require(not diff, "\n".join([f"{game.name} differs from its golden transcript:", *diff[:20]]))


def transcript(game: Game, seed: int = 0) -> str:
    """Write out a match of the reference bot. Messages that a seat has already seen are not repeated."""
    state, bot = game.start(seed), game.bot(game.reference_bot)
    lines = [f"{game.setting} (version {game.version})", f"roles: {', '.join(state.roles)}"]
    seen: dict[int, list[dict[str, str]]] = {}
    for replies in _play(state, bot, seed):
        for decision in state.decisions():
            seat, before = decision.seat, seen.get(decision.seat, [])
            for index, message in enumerate(decision.messages):
                if decision.messages[: index + 1] != before[: index + 1] or index == len(decision.messages) - 1:
                    lines.append(f"seat {seat} {message['role']}: {message['content']}")
            said = Turn(decision, Reply(replies[seat])).said
            if said.content or not said.calls:
                lines.append(f"seat {seat} replies: {said.content}")
            lines += [f"seat {seat} calls: {call}" for call in said.calls]
            seen[seat] = (
                [*decision.messages, said.message] if said.calls else with_reply(decision.messages, said.content)
            )
    return "\n".join([*lines, f"ending: {state.ending and state.ending.reason}", f"returns: {state.returns()}", ""])


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ConformanceError(problem)


def _play(state: State, bot: Bot, seed: int) -> Iterator[dict[int, str]]:
    """Yield each turn's replies before they are applied, and check the declared facts on the way."""
    game = state.game
    _require(len(state.roles) == game.seats, f"{len(state.roles)} roles were dealt to {game.seats} seats")
    _require(set(state.roles) <= set(game.policies), f"not every role of {state.roles} has a policy")
    for turn in range(game.max_turns):
        if state.done:
            break
        seats = [decision.seat for decision in state.decisions()]
        _require(seats and len(set(seats)) == len(seats), f"turn {turn} must ask distinct seats, but asks {seats}")
        replies = {decision.seat: bot(decision, derive(seed, turn, decision.seat)) for decision in state.decisions()}
        yield replies
        state.apply(replies)
    _require(state.done, f"the match did not end within max_turns={game.max_turns}")
    _require(not game.endings or (state.ending and state.ending.reason in game.endings), f"undeclared {state.ending}")
    low, high = game.payoff_range
    payoffs = state.payoffs()
    _require(len(payoffs) == game.seats, f"{len(payoffs)} payoffs for {game.seats} seats")
    within = not game.bounded or all(low <= payoff <= high for payoff in payoffs)
    _require(within, f"payoffs {payoffs} leave payoff_range {low, high}")
    for seat in range(game.seats):
        _require(all(map(math.isfinite, state.metrics(seat).values())), f"seat {seat} has a metric that is not finite")


def _seen(decision: Decision) -> tuple[object, ...]:
    return decision.seat, decision.role, decision.messages, decision.form, decision.knowledge


def _record(state: State, seed: int) -> Iterator[object]:
    for _ in _play(state, random_bot, seed):
        yield [_seen(decision) for decision in state.decisions()]
    yield state.returns(), state.ending


def _check_repeatable(game: Game, seed: int) -> None:
    global_state = random.getstate()
    alone = list(_record(game.start(seed), seed))
    _require(random.getstate() == global_state, "the game uses the global random generator")
    again, neighbour = _record(game.start(seed), seed), _record(game.start(seed + 1), seed + 1)
    for turn, expected in enumerate(alone):
        next(neighbour, None)
        _require(next(again, None) == expected, f"turn {turn} differs on the same seed, beside another match")


def _check_secrets(game: Game, seed: int) -> None:
    state = game.start(seed)
    for turn, _ in enumerate(_play(state, game.bot(game.reference_bot) if seed % 2 else random_bot, seed)):
        for decision in state.decisions():
            if (other := state.resample(decision.seat, derive(seed, turn))) is not None:
                same = [_seen(d) for d in other.decisions() if d.seat == decision.seat] == [_seen(decision)]
                _require(same, f"at turn {turn}, what seat {decision.seat} sees depends on facts hidden from it")


def _check_bots(game: Game, seed: int) -> None:
    for name, bot in game.all_bots.items():
        state = game.start(seed)
        list(_play(state, bot, seed))
        _require(not any(state.unreadable), f"the bot '{name}' gave an unreadable reply")


def _check_scored(game: Game, matches: int) -> None:
    if not game.first_skip:
        return
    for seed, bot in product(range(matches), game.all_bots.values()):
        list(_play(state := game.start(seed), bot, seed))
        if state.ending != SKIPPED:
            return
    raise ConformanceError(f"{game.name}: no match of the bots could be scored: {game.first_skip}")


def _check_unreadable_replies(game: Game, seed: int) -> None:
    state, babbler = game.start(seed), seed % game.seats

    def bot(decision: Decision, draw: int) -> str:
        if decision.seat != babbler:
            return random_bot(decision, draw)
        nonsense = _NONSENSE[draw % len(_NONSENSE)]
        return nonsense if isinstance(decision.form, Choice) and nonsense not in decision.form.options else ""

    list(_play(state, bot, seed))
    _require(state.unreadable[babbler] == state.answered[babbler], f"seat {babbler}'s nonsense was read as a move")
    penalised = state.returns()[babbler] < game.payoff_range[0]
    _require(penalised or not state.answered[babbler], f"seat {babbler}'s nonsense was not penalised")
