"""Lets bots call a game's tools, and sums up what came back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from selfplay.arena.arena import turns_played
from selfplay.arena.seating import deal_matches
from selfplay.core.bots import random_bot
from selfplay.core.decision import Decision
from selfplay.core.episode import Player, Reply, Turn
from selfplay.core.game import Game
from selfplay.core.schemas import Json, compact
from selfplay.core.seeds import Split
from selfplay.core.tools import Tools, is_error
from selfplay.players.bot import BotPlayer


@dataclass
class ToolRecord:
    calls: int = 0
    errors: int = 0
    example: str = ""
    """The arguments and the result of its first call that succeeded."""
    first_error: str = ""


class Trial(NamedTuple):
    tools: dict[str, ToolRecord]
    repeats: bool
    """The same calls on the same deals gave the same prompts and results."""
    openings_seen: float
    """The share of test matches whose first prompt also opened a training match."""


class _Tour:
    """Calls each tool in turn with made-up arguments, beginning with another in each match, and then answers."""

    name = "tour"

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._reply(decision, seed)) for decision, seed in zip(decisions, seeds, strict=True)]

    def _reply(self, decision: Decision, seed: int) -> str:
        if not isinstance(form := decision.form, Tools):
            return random_bot(decision, seed)
        names, made = list(form.parameters), sum(message["role"] == "tool" for message in decision.messages)
        only = names[(decision.thread + made) % len(names)] if names else None
        is_due = names and (made < len(names) or form.calls == "required")
        return random_bot(decision.with_form(replace(form, calls="required" if is_due else "none", only=only)), seed)


def try_tools(game: Game, matches: int, seed: int = 0) -> Trial:
    """Each match has instances of its own, and no reward is called."""

    def played(player: Player, split: Split = "train") -> list[list[Turn]]:
        return turns_played(deal_matches(game, dict.fromkeys(game.policy_names, player), split, seed, matches))

    tools: dict[str, ToolRecord] = {}
    first = played(tour := _Tour())
    for turns in played(BotPlayer(game, game.reference_bot)) + first:
        forms = (decision.form for decision, _ in turns if isinstance(decision.form, Tools))
        tools |= {name: ToolRecord() for form in forms for name in form.parameters if name not in tools}
        for call, result in _calls_in(turns):
            record, seen = tools.setdefault(call["name"], ToolRecord()), f"{compact(call['arguments'])} gave {result}"
            record.calls += 1
            if is_error(result):
                record.errors, record.first_error = record.errors + 1, record.first_error or seen
            else:
                record.example = record.example or seen
    trained = set(_openings(first))
    tested = [opening in trained for opening in _openings(played(tour, "test"))]
    return Trial(tools, _prompts(first) == _prompts(played(tour)), sum(tested) / max(len(tested), 1))


def _calls_in(turns: Sequence[Turn]) -> Iterator[tuple[Json, str]]:
    """Yield each call with its result, from the prompt that first shows that result."""
    for decision, _ in turns:
        results: list[str] = []
        for message in reversed(decision.messages):
            if message["role"] != "tool":
                calls = (call["function"] for call in message.get("tool_calls", ()))
                yield from zip(calls, reversed(results), strict=False)
                break
            results.append(message["content"])
    if turns and isinstance(form := turns[-1].decision.form, Tools) and form.calls == "required":
        yield from ((call._asdict(), "the end of the match") for call in turns[-1].said.calls)


def _openings(matches: Sequence[Sequence[Turn]]) -> list[str]:
    return [compact(turns[0].decision.messages) for turns in matches if turns]


def _prompts(matches: Sequence[Sequence[Turn]]) -> list[object]:
    return [[decision.messages for decision, _ in turns] for turns in matches]
