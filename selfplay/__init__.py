"""Language models that learn by playing against each other."""

from importlib.util import find_spec

from selfplay.api import compare, cross_play, estimate, evaluate, exploit, load_policy, train, verdict
from selfplay.checks.conformance import check_game
from selfplay.core.decision import Decision, chat
from selfplay.core.forms import Choice, Schema, Text
from selfplay.core.game import Game, Lesson, Outcome
from selfplay.core.options import Options
from selfplay.core.plugins import Plugin
from selfplay.core.state import Ending, Event, Fact, State
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.evaluation.hooks.live import LivePolicy
from selfplay.games import make_game
from selfplay.league.schedule import Phase, Schedule
from selfplay.learn.algorithm import Algorithm, Credit, Tokens
from selfplay.learn.credit import Context, Play, centred, group_relative
from selfplay.results.comparison.runs import load_runs
from selfplay.support.errors import SelfplayError
from selfplay.support.spinning import limit_spinning

__all__ = [
    "Algorithm",
    "Choice",
    "Context",
    "Credit",
    "Decision",
    "Ending",
    "Event",
    "Fact",
    "Game",
    "Lesson",
    "LivePolicy",
    "Options",
    "Outcome",
    "Phase",
    "Play",
    "Plugin",
    "Schedule",
    "Schema",
    "SelfplayError",
    "State",
    "Text",
    "Tokens",
    "ToolCall",
    "Tools",
    "Utterance",
    "centred",
    "chat",
    "check_game",
    "compare",
    "cross_play",
    "estimate",
    "evaluate",
    "exploit",
    "group_relative",
    "load_policy",
    "load_runs",
    "make_game",
    "train",
    "verdict",
]

limit_spinning()

if find_spec("gymnasium"):  # which has no other way to learn of an environment
    import gymnasium

    gymnasium.register("selfplay/Alignment-v0", "selfplay.bridges.gymnasium:AlignmentEnv")
