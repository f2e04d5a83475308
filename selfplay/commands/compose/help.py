"""One screen of help on the keys of each command that Hydra configures."""

from typing import NamedTuple


class Help(NamedTuple):
    arguments: str
    about: str
    keys: dict[str, str]
    """Each example of an override has what it does."""


_GAME = {"env=avalon": "the game; `selfplay list` shows all presets", "env.players=7": "an option of the game"}
_MODEL = {"model=smollm2_135m": "a preset; model.name=ORG/NAME takes any hub id or folder"}
_PLAYERS = {"players.evil=naive": "a bot, base, hf:ID, openai:MODEL@URL, an adapter or a run"}
_TRAINING = {
    "algo=grpo": "the algorithm",
    "algo.learning_rate=1e-4": "one of its keys",
    "rounds=5": "how long to train",
}
_NEW_RUN = {"seed=0": "of all that is random", "run_dir=DIR": "the run's folder; by default a new one in outputs/"}
_OUTPUT = {"verbose=true": "full tables at every stage", "logger=none": "no W&B"}

HELP = {
    "train": Help(
        "[KEY=VALUE ...]",
        "Train a game's policies by self-play. With -m, lists such as seed=0,1,2 make a sweep.",
        _GAME | _MODEL | _TRAINING | _NEW_RUN | {"experiment=smoke": "a few steps, to see that all runs"} | _OUTPUT,
    ),
    "resume": Help(
        "RUN [KEY=VALUE ...]",
        "Go on with a run from its last checkpoint, with its own settings.",
        {"rounds=10": "more rounds than it had", "threads=2": "or another key that leaves the experiment as it is"},
    ),
    "branch": Help(
        "RUN[@ROUND] [KEY=VALUE ...]",
        "Start a new run from a run's policies and settings, with no second warm start.",
        _TRAINING | _NEW_RUN,
    ),
    "evaluate": Help(
        "[RUN[@ROUND]] [KEY=VALUE ...]",
        "Measure players on held-out matches. A run brings its game, its options and its policies.",
        _GAME | _PLAYERS | {"games=1000": "how many matches", "both_ways=false": "not both greedy and sampled play"},
    ),
    "crossplay": Help(
        "RUN [KEY=VALUE ...]",
        "Play every round against every round, which shows whether self-play went in circles.",
        {"runs=[A,B]": "several runs", "games=200": "for each cell", "budget=20000": "new matches in this call"},
    ),
    "play": Help(
        "[RUN[@ROUND]] [KEY=VALUE ...]",
        "Take a seat yourself. A run's policies take the others. At the table, type help or quit.",
        _GAME | _PLAYERS | {"seat=evil": "your side, role or seat", "deal=7": "the same deal again"},
    ),
    "check": Help(
        "[KEY=VALUE ...]",
        "Test a game against the interface, and hunt for strategies that cheat its reward.",
        _GAME | {"matches=20": "how many seeds", "show=true": "print a match", "cheats.strict=true": "fail on a cheat"},
    ),
    "doctor": Help(
        "[KEY=VALUE ...]",
        "Say what is present and works here, before a long job. It takes the overrides of train.",
        _MODEL | {"distributed=zero3": "also check DeepSpeed"},
    ),
    "estimate": Help(
        "[KEY=VALUE ...]",
        "Take a few steps, and say how much memory and time the run needs. It takes the overrides of train.",
        _GAME | _MODEL,
    ),
    "serve": Help(
        "[KEY=VALUE ...]",
        "Offer one seat of a game to OpenEnv clients. For a run's policies, see `selfplay serve RUN --help`.",
        _GAME | _PLAYERS | {"seat=good": "the seat on offer", "port=8000": "on 127.0.0.1, unless host= names another"},
    ),
}


def help_of(command: str) -> str:
    arguments, about, keys = HELP[command]
    lines = [f"  {key:<26}{meaning}" for key, meaning in keys.items()]
    more = f"`selfplay {command} --cfg job` shows every key with its value, and --hydra-help Hydra's own flags."
    return "\n".join([f"usage: selfplay {command} {arguments}", "", about, "", *lines, "", more])
