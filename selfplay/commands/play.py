"""`selfplay play` gives one seat to a person at the terminal."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from selfplay.arena.seat import Seat, check_seat
from selfplay.commands.compose.seating import trained_players
from selfplay.config.commands import PlayConfig
from selfplay.core.decision import Decision, Messages
from selfplay.core.forms import Choice, Schema
from selfplay.core.state import State
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.players.roster import Roster
from selfplay.players.sources import sources_for
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import printable, say

MAX_OPTIONS_SHOWN = 40
HELP, QUIT = "help", "quit"
_CALL = re.compile(r"([\w.-]+)\s*(\{.*)?")


def run_play(values: Mapping[str, Any]) -> None:
    config = PlayConfig.read(values)
    game, deal = config.make_game(), secrets.randbelow(10**6) if config.deal is None else config.deal
    key = check_seat(
        game, config.seat or next((name for name in game.contestants if name not in config.assigned_players), None)
    )
    with closing(Roster(game, config)) as roster:
        sources = sources_for(config, game, config.players_of(game) | trained_players(config, game))
        others = roster.lineup(sources, config.sampling, greedy=game.headline_play == "greedy")
        seat = Seat(game, others, key, deal, person=True)
        say(f"{game.setting}, deal={deal}. You are {seat.state.roles[seat.number]}, in seat {seat.number}.")
        say(f"Type {HELP} for the rules, or {QUIT} to leave.")
        _play(seat)
        if not seat.state.done:
            say(f"You have left. For the same deal again, add deal={deal}.")
            return
    state = seat.state
    roles = ", ".join(f"{number} {role}" for number, role in enumerate(state.roles) if state.takes_part(number))
    say(f"\nThe match is over: {state.ending and state.ending.reason}. Your reward: {seat.reward:.3g}. Seats: {roles}.")
    if (measure := game.own_measures.get(key, game.headline)) in seat.metrics:
        say(f"{measure}: {seat.metrics[measure]:.3g}")


def _play(seat: Seat) -> None:
    """Play until the match is over or the person quits."""
    state, told = seat.state, 0
    shown: Messages = []
    offered = ""
    while True:
        decision, asked = seat.decision, ""
        if decision and not (asked := state.question(decision) or ""):
            asked, shown = "\n\n".join(_unread(decision.messages, shown)), decision.messages
        if decision and isinstance(decision.form, Tools) and decision.form.text != offered:
            asked, offered = "\n".join([asked, "", *_tool_lines(decision.form)]), decision.form.text
        news = [event.text for event in state.narration[told:] if event.reaches(seat.number)]
        told = len(state.narration)
        say("\n".join(["", *(text for text in news if text not in asked), *filter(None, [asked])]))
        if decision is None or (reply := _ask(state, decision, asked)) is None:
            return
        seat.reply(reply)


def _unread(messages: Messages, shown: Messages) -> Iterator[str]:
    for index, message in enumerate(messages):
        is_old = index + 1 < len(messages) and shown[: index + 1] == messages[: index + 1]
        if not is_old and message["role"] != "assistant":
            source = f"{message.get('name', 'The tool')}: " if message["role"] == "tool" else ""
            yield source + message["content"]


def _tool_lines(form: Tools) -> Iterator[str]:
    yield 'To call a tool, type its name and its arguments as JSON, as in: name {"argument": 1}'
    for function in (schema["function"] for schema in form.schemas):
        arguments = function.get("parameters", {}).get("properties", {})
        listed = ", ".join(f"{name}: {schema.get('type', 'any')}" for name, schema in arguments.items())
        yield f"  {function['name']}({listed}): {function.get('description', '')}"


def _typed_call(form: Tools, line: str) -> str | None:
    """Return the reply for a typed line, or None for a call whose arguments are no JSON object."""
    if not (found := _CALL.fullmatch(line.strip())) or found[1] not in form.parameters:
        return line
    with suppress(ValueError, RecursionError):
        return Utterance("", (ToolCall(found[1], json.loads(found[2] or "{}")),)).reply
    return None


def _ask(state: State, decision: Decision, asked: str) -> str | None:
    """Return a legal reply, or None if the person quits."""
    tools = decision.form if isinstance(decision.form, Tools) else None
    form = tools.answer if tools else decision.form
    options = getattr(form, "options", ())
    hint = "one JSON value on one line" if isinstance(form, Schema) else "some text"
    if isinstance(form, Choice):
        hint = " | ".join(options[:MAX_OPTIONS_SHOWN]) + " | ..." * (len(options) > MAX_OPTIONS_SHOWN)
    if tools and tools.parameters:
        hint = "a call" if tools.calls == "required" else f"a call, or {hint}"
    while True:
        try:
            reply = input(f"[{printable(hint)}] > ")
        except EOFError:
            raise SelfplayError("the input ended before the match did") from None
        word = "" if reply in options else reply.strip().casefold()
        if word == QUIT:
            return None
        if word == HELP:
            private = [event.text for event in state.narration if event.seats and event.reaches(decision.seat)]
            rules = state.game.rules_in_short or decision.messages[0]["content"]
            offer = [line for line in (_tool_lines(tools) if tools else ()) if line not in asked]
            say("\n".join(dict.fromkeys([rules, *private[:1], asked, *offer])))
            continue
        typed = _typed_call(tools, reply) if tools else reply
        if typed is not None and state.read(decision, typed) is not None:
            return typed
        say(f"That is no legal reply. Try again, or type {HELP}.")
