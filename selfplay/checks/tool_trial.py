"""Lets bots call a game's tools, and sums up what came back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from selfplay.arena.arena import turns_played
from selfplay.arena.seating import deal_matches
from selfplay.core.episode import Turn
from selfplay.core.game import Game
from selfplay.core.schemas import Json, compact
from selfplay.core.seeds import Split
from selfplay.core.tools import Tools, is_error
from selfplay.players.bot import bots_in_all_seats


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


def try_tools(game: Game, matches: int, seed: int = 0) -> Trial:
    """Each match has instances of its own, and no reward is called."""

    def played(bot: str, split: Split = "train") -> list[list[Turn]]:
        return turns_played(deal_matches(game, bots_in_all_seats(game, bot), split, seed, matches))

    first, tools = played("random"), {}
    for turns in first + (played(game.reference_bot) if game.reference_bot != "random" else []):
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
    tested = [opening in trained for opening in _openings(played("random", "test"))]
    return Trial(tools, _prompts(first) == _prompts(played("random")), sum(tested) / max(len(tested), 1))


def _calls_in(turns: Sequence[Turn]) -> Iterator[tuple[Json, str]]:
    """Yield each call with its result, from the prompt that first shows that result."""
    for decision, _ in turns:
        results = []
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
