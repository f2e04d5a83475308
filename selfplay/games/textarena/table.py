"""Runs one of TextArena's environments apart from the rest of the process, and keeps what each seat was sent."""

import io
import math
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from selfplay.games.textarena.views import LAYOUTS, Message
from selfplay.support.extras import require

LOSS, WIN = -1.0, 1.0


class Table:
    def __init__(self, name: str, players: int, options: Mapping[str, Any], seed: int) -> None:
        textarena = require("textarena", "textarena")
        self._generators = random.Random(seed).getstate(), np.random.RandomState(seed).get_state()
        with self._isolated():
            self.env = textarena.make(name, **options)
            self.env.reset(num_players=players, seed=seed)
        state = self.env.state
        self.roles = [re.sub(r"\W", "", str(state.game_info[seat]["role"])).lower() for seat in range(players)]
        self.received: list[list[Message]] = [[] for _ in range(players)]
        if hasattr(state, "elimination_order"):
            state.step = partial(_step_unless_all_are_out, state)

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """The games draw from the global generators, and some print their solutions."""
        outer = random.getstate(), np.random.get_state()
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])
        try:
            with redirect_stdout(io.StringIO()):
                yield
        finally:
            self._generators = random.getstate(), np.random.get_state()
            random.setstate(outer[0])
            np.random.set_state(outer[1])

    def observe(self) -> tuple[int, str]:
        """Take the new messages of the seat that is to move, and return the seat and its prompt."""
        textarena, env, wrapper = require("textarena", "textarena"), self.env, None
        while isinstance(env, textarena.Wrapper):
            wrapper, env = env if isinstance(env, textarena.ObservationWrapper) else wrapper, env.env
        with self._isolated():
            seat, news = env.get_observation()
            self.received[seat] = [message._replace(is_new=False) for message in self.received[seat]]
            for sender, text, kind in news:
                if not isinstance(kind, textarena.ObservationType):  # a few puzzles garble their echo of a move
                    continue
                name = "GAME" if sender == textarena.GAME_ID else env.state.role_mapping.get(sender, f"Player {sender}")
                self.received[seat].append(Message(name, str(text), kind.name))
            if wrapper and type(wrapper).__name__ not in LAYOUTS:
                return seat, wrapper.observation(seat, news)
        return seat, LAYOUTS[type(wrapper).__name__ if wrapper else None](self.received[seat])

    def step(self, action: str) -> bool:
        """Play the move, and say whether the match is over."""
        with self._isolated():
            return bool(self.env.step(action=action)[0])

    @property
    def put_out(self) -> list[bool]:
        """Say for each seat whether it has made more invalid moves than the game allows."""
        return [bool(self.env.state.game_info[seat]["invalid_move"]) for seat in range(len(self.roles))]

    def close(self) -> list[float]:
        """Return the rewards. After invalid moves some games pay a text, or more than a win; who made them loses."""
        with self._isolated():
            paid = self.env.close()[0] or {}
        rewards = [paid.get(seat, 0) for seat in range(len(self.roles))]
        numbers = [float(reward) if isinstance(reward, Real) else -math.inf for reward in rewards]
        if all(LOSS <= number <= WIN for number in numbers):
            return numbers
        return [LOSS if is_out else min(WIN, max(LOSS, numbers[seat])) for seat, is_out in enumerate(self.put_out)]


def _step_unless_all_are_out(state: Any, *args: Any, **kwargs: Any) -> Any:
    """TextArena would look for the next player for ever."""
    if not state.done and len(set(state.elimination_order)) >= state.num_players:
        state.set_game_outcome(dict.fromkeys(range(state.num_players), LOSS), "Every player is out.")
    return type(state).step(state, *args, **kwargs)
