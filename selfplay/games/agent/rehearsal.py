"""Plays an agent against the random bot, to find its errors before a model loads."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait

from selfplay.core.bots import random_bot
from selfplay.core.episode import Reply, Turn
from selfplay.core.seeds import derive
from selfplay.games.agent.state import AgentState
from selfplay.support.errors import SelfplayError


def rehearse(states: Sequence[AgentState], patience: float) -> None:
    """Play the matches side by side. Raise if one shows that the agent is broken."""
    try:
        wait(list(filter(None, (state.waiting() for state in states))), patience)  # so that they overlap
        while live := [state for state in states if not state.ending]:
            if all(awaited := [state.waiting() for state in live]):
                wait(filter(None, awaited), return_when=FIRST_COMPLETED)
            for state, work in zip(live, awaited, strict=True):
                if state.is_broken:
                    raise SelfplayError(f"the agent is broken: {state.failure}")
                if not work and not state.ending:
                    numbered = enumerate(state.decisions(), sum(state.answered))
                    state.apply_turns([Turn(d, Reply(random_bot(d, derive("rehearsal", at)))) for at, d in numbered])
    finally:
        for state in states:
            state.close()
