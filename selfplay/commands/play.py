"""`selfplay play` gives one seat to a person at the terminal."""

import secrets
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from selfplay.arena.seat import Seat, check_seat
from selfplay.config import PlayConfig
from selfplay.core.decision import Decision, Messages
from selfplay.core.errors import SelfplayError
from selfplay.core.forms import Choice, Schema
from selfplay.core.game import State
from selfplay.core.terminal import printable, say
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources

MAX_OPTIONS_SHOWN = 40


def run_play(values: Mapping[str, Any]) -> None:
    config = PlayConfig.read(values)
    game, deal = config.make_game(), secrets.randbelow(10**6) if config.deal is None else config.deal
    key = check_seat(
        game, config.seat or next((name for name in game.contestants if name not in config.assigned_players), None)
    )
    with closing(Roster(game, config)) as roster:
        sources = read_sources(game, config.players_of(game), config.model)
        others = roster.lineup(sources, config.sampling, greedy=game.headline_play == "greedy")
        seat = Seat(game, others, key, deal)
        say(f"{game.setting}, deal={deal}. You are {seat.state.roles[seat.number]}, in seat {seat.number}.")
        shown: Messages = []
        while decision := seat.decision:
            for index, message in enumerate(decision.messages):
                is_old = index + 1 < len(decision.messages) and shown[: index + 1] == decision.messages[: index + 1]
                if not is_old and message["role"] != "assistant":
                    say(f"\n{message['content']}")
            shown = decision.messages
            seat.reply(_ask(seat.state, decision))
    state = seat.state
    roles = ", ".join(f"{number} {role}" for number, role in enumerate(state.roles) if state.takes_part(number))
    say(f"\nThe match is over: {state.ending and state.ending.reason}. Your reward: {seat.reward:.3g}. Seats: {roles}.")
    if game.headline in seat.metrics:
        say(f"{game.headline}: {seat.metrics[game.headline]:.3g}")


def _ask(state: State, decision: Decision) -> str:
    form = decision.form
    hint = "one JSON value on one line" if isinstance(form, Schema) else "some text"
    if isinstance(form, Choice):
        hint = " | ".join(form.options[:MAX_OPTIONS_SHOWN]) + " | ..." * (len(form.options) > MAX_OPTIONS_SHOWN)
    while True:
        try:
            reply = input(f"[{printable(hint)}] > ")
        except EOFError:
            raise SelfplayError("the input ended before the match did") from None
        if state.read(decision, reply) is not None:
            return reply
        say("That is no legal reply. Try again.")
