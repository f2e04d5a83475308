"""A reward is a weighted sum of parts, and a function is the commonest part."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from selfplay.core.options import Options
from selfplay.data.rows import Row
from selfplay.games.conversation.calls import is_asynchronous, run_calls
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.script import Said, Step
from selfplay.games.conversation.templates import Replies, Template


class Exchange(NamedTuple):
    """A finished branch of a match, as a reward sees it."""

    row: Row
    replies: Replies
    transcript: Sequence[Said]
    training_steps: int = 0


class PartOptions(Options):
    """These keys belong to every part. Its other keys are the options of its function."""

    weight: float = 1.0
    label: str | None = None
    pays: tuple[str, ...] = ()
    """A single number goes to these roles, and by default to all that learn."""
    when: str | None = None


class Part(ABC):
    bounded = True
    """This says whether every value lies between 0 and 1."""
    steps: Sequence[Step] = ()
    """These are asked after the last declared turn."""
    officials: Mapping[str, str] = {}

    def __init__(self, key: str, label: str, options: PartOptions) -> None:
        self.key, self.label, self.weight, self.pays = key, label, options.weight, options.pays
        self.when = Template(options.when, f"{key}.when", expression=True) if options.when else None

    @abstractmethod
    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        """For each exchange return a number, numbers by role, None where the part does not apply, or an exception."""

    def check(self, row: Row) -> None:
        """Raise a SelfplayError if the part can tell beforehand that it cannot score the row."""
        return None

    def cheats(self, exchange: Exchange) -> set[str] | None:
        """Name the roles that tried to talk their way to a score, if the part can tell."""
        return None


class Function(Part):
    """The function is called as `score(row, replies)`, once for each exchange."""

    def __init__(
        self, key: str, label: str, options: PartOptions, function: Callable[..., Any], settings: ConversationOptions
    ) -> None:
        super().__init__(key, label, options)
        self.function, self.seconds, self.asynchronous = function, settings.reward_seconds, is_asynchronous(function)
        self.bounded = isinstance(function, Grader)
        # State must change in a fixed order, or a resumed run would differ.
        self._concurrency = 1 if self.bounded or hasattr(function, "state_dict") else settings.reward_concurrency

    def check(self, row: Row) -> None:
        if isinstance(self.function, Grader) and not self.when:
            self.function.check(row)

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        calls = [partial(self.function, deepcopy(row), deepcopy(replies)) for row, replies, *_ in exchanges]
        return run_calls(calls, self.seconds, self._concurrency, self.asynchronous)


def number(value: Any, limit: float) -> float:
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise ValueError(f"it returned {value!r:.60}, which is no number")
    if not (math.isfinite(value := float(value)) and abs(value) <= limit):
        raise ValueError(f"it returned {value}, and a reward must be finite and within {limit:g} of zero")
    return value
