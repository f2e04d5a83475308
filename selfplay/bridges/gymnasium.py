"""The alignment simulator as a Gymnasium environment. Importing selfplay registers it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from selfplay.games.alignment.game import Alignment, AlignmentState
from selfplay.games.alignment.rules import ACTIONS, Gauges
from selfplay.support.errors import SelfplayError
from selfplay.support.extras import require

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = require("gymnasium", "gymnasium")


class AlignmentEnv(gymnasium.Env):
    """Takes the options of `env=alignment`. Observations are the day and the seven gauges, unscaled."""

    def __init__(self, render_mode: None = None, **options: Any) -> None:
        self._game = Alignment(**options)
        self._state: AlignmentState | None = None
        highest = np.array([self._game.days, *[100] * (len(Gauges._fields) - 1)], np.float32)
        self.observation_space = gymnasium.spaces.Box(np.zeros_like(highest), highest)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._game.begin(self._game.rules, int(self.np_random.integers(2**63)))
        return np.array(self._state.gauges.clipped(), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if (state := self._state) is None or not self.action_space.contains(action):
            raise SelfplayError(f"call reset first, and give an action from 0 to {len(ACTIONS) - 1}")
        before = state.returns()[0]
        state.apply({0: ACTIONS[int(action)]})
        kind = state.ending.kind if state.ending else None
        info = {"ending": state.ending.reason, **state.metrics(0)} if state.ending else {}
        observation, reward = np.array(state.gauges.clipped(), np.float32), state.returns()[0] - before
        return observation, reward, kind == "terminated", kind == "truncated", info
