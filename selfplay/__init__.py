"""Language models that learn by playing against each other."""

from importlib.util import find_spec

from selfplay.api import cross_play, estimate, evaluate, train
from selfplay.core import aliases
from selfplay.core.conformance import check_game
from selfplay.core.decision import Decision, chat
from selfplay.core.errors import SelfplayError
from selfplay.core.forms import Choice, Schema, Text
from selfplay.core.game import Ending, Game, State
from selfplay.core.options import Options
from selfplay.games import make_game
from selfplay.runs.comparison import load_runs

__all__ = [
    "Choice",
    "Decision",
    "Ending",
    "Game",
    "Options",
    "Schema",
    "SelfplayError",
    "State",
    "Text",
    "chat",
    "check_game",
    "cross_play",
    "estimate",
    "evaluate",
    "load_runs",
    "make_game",
    "train",
]

aliases.install()

if find_spec("gymnasium"):  # which has no other way to learn of an environment
    import gymnasium

    gymnasium.register("selfplay/Alignment-v0", "selfplay.bridges.gymnasium:AlignmentEnv")
