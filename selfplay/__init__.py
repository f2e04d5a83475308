"""Language models that learn by playing against each other."""

from importlib.util import find_spec

from selfplay.api import cross_play, estimate, evaluate, train
from selfplay.core.conformance import check_game
from selfplay.core.errors import SelfplayError
from selfplay.games import make_game

__all__ = ["SelfplayError", "check_game", "cross_play", "estimate", "evaluate", "make_game", "train"]

if find_spec("gymnasium"):  # which has no other way to learn of an environment
    import gymnasium

    gymnasium.register("selfplay/Alignment-v0", "selfplay.bridges.gymnasium:AlignmentEnv")
