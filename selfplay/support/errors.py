"""The errors that a user can fix, which the command line prints without a traceback, and their wording."""

import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path

from selfplay.support.foreign_keys import FOREIGN_KEYS
from selfplay.support.secrets import hidden

USER_FILES: set[str] = set()
"""The files from which plug-ins were loaded."""


class SelfplayError(Exception):
    """There is a mistake in the config, an input or the surroundings. The message names the cause."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(hidden(arg) if isinstance(arg, str) else arg for arg in args))


class ContextOverflow(SelfplayError):
    """Some prompts of a batch do not fit a model's context. `problems` has a message for the index of each."""

    def __init__(self, problems: Mapping[int, str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return next(iter(self.problems.values()))


class Outage(SelfplayError):
    """A service stayed unreachable through every retry. No reply caused that, so no reward reflects it."""


class Interrupted(SelfplayError):
    """A signal stopped the run after it had saved its progress."""

    def __init__(self, path: Path, key: str = "run_dir", time_is_up: bool = False) -> None:
        super().__init__(path, key, time_is_up)
        self.path, self.key = path, key
        self.time_is_up = time_is_up
        """Whether the signal was SLURM's warning of a time-out."""

    def __str__(self) -> str:
        return f"stopped, and saved in {self.path}. To go on, repeat the command with {self.key}={self.path}"


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Say that `name` is not among `choices`, and which one was probably meant."""
    valid = sorted(choices)
    return f"unknown {what} '{name}'.{_hint(str(name), valid, what == 'key')} Valid: {', '.join(valid) or 'none'}"


def _hint(name: str, valid: list[str], is_key: bool) -> str:
    """Keys are matched by their last part, since a long section's name would make any two look alike."""
    if not is_key:
        return "".join(f" Did you mean '{close}'?" for close in get_close_matches(name, valid, n=1))
    last, by_last = name.rpartition(".")[2], {key.rpartition(".")[2]: key for key in valid}
    if ours := FOREIGN_KEYS.get(last):
        ending = ours.rpartition(".")[2]
        is_ambiguous = ending == "epochs"  # the run's are over rows, and the algorithm's over a step's matches
        return f" Did you mean '{ours if is_ambiguous else by_last.get(ending, ours)}'?"
    return "".join(f" Did you mean '{by_last[close]}'?" for close in get_close_matches(last, by_last, n=1, cutoff=0.7))


def raised_at(error: BaseException) -> str:
    """Describe the error, and the innermost line of a user's code that led to it."""
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        return f"{type(error).__name__}: {error.msg}, at {error.filename}, line {error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    ours = (str(Path(__file__).parents[1]), *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<")
    outside = [frame for frame in frames if frame.filename in USER_FILES or not frame.filename.startswith(ours)]
    frame = (outside or frames)[-1]
    return f"{type(error).__name__}: {hidden(str(error))}, at {frame.filename}, line {frame.lineno}, in {frame.name}"


def describe_plugin_error(error: BaseException) -> str | None:
    """Describe an error that came through a plug-in's code, with its notes. Any other error is ours, and gets None."""
    if not any(frame.filename in USER_FILES for frame in traceback.extract_tb(error.__traceback__)):
        return None
    return "\n".join([raised_at(error), *getattr(error, "__notes__", ())])
