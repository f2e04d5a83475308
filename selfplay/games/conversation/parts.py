"""A reward is a weighted sum of parts, and a function is the commonest part."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from inspect import Parameter, signature
from itertools import takewhile
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.options import Options
from selfplay.data.rows import Row
from selfplay.games.conversation.calls import Call, Caller
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.lowest_return import lowest_return
from selfplay.games.conversation.outages import through_outages
from selfplay.games.conversation.script import Said, Step
from selfplay.games.conversation.templates import Replies, Template
from selfplay.games.conversation.tools.session import Session

_OF_TOOLS = ("environment", "messages")
EXTRAS = (*_OF_TOOLS, "attempts")
"""A reward function gets these of an exchange if it has parameters of their names."""


class Exchange(NamedTuple):
    """A finished branch of a match, as a reward sees it."""

    row: Row
    replies: Replies
    """These are as they were written."""
    transcript: Sequence[Said]
    training_steps: int = 0
    planned_steps: int = 1
    sessions: Mapping[str, Session] = {}
    """Each role with tools has one."""
    opening: Hashable = None
    """Tells the attempts at one opening from the other exchanges of a wave."""
    unreadable: bool = False
    """One of its replies could not be read."""
    beside: Sequence[tuple["Exchange", Mapping[str, float]]] = ()
    """The attempts at its opening that can be scored, itself among them, each with what it has earned so far."""

    @property
    def environment(self) -> Any:
        """Return the instance, or if roles have different ones, each role's."""
        instances = {role: session.instance for role, session in self.sessions.items() if session.factory}
        distinct = {id(instance): instance for instance in instances.values()}
        return instances if len(distinct) > 1 else next(iter(distinct.values()), None)

    @property
    def messages(self) -> Messages | dict[str, Messages]:
        """Return the chat of the role with tools, or of the only speaker. If there are several, return each one's."""
        spoken = [said for said in self.transcript if said.step.is_speech and said.was_asked]
        chats = {said.step.role: said.chat for said in spoken if not self.sessions or said.step.role in self.sessions}
        roles = list(self.sessions or chats)
        return deepcopy(chats.get(roles[0], []) if len(roles) == 1 else chats)

    @property
    def home(self) -> Session | None:
        """Return the session on whose thread code that uses the instance should run."""
        sessions = [session for session in self.sessions.values() if session.factory]
        return max(sessions, key=lambda session: session.is_thread_bound, default=None)


class PartOptions(Options):
    """These keys belong to every part. Its other keys are the options of its function."""

    weight: float = 1.0
    label: str | None = None
    pays: tuple[str, ...] = ()
    """A single number goes to these roles, and by default to all that learn."""
    when: str | None = None
    worst: float | None = None
    """The function's worst value, for a reply on which it fails."""


class Part(ABC):
    bounded = True
    """This says whether every value lies between 0 and 1."""
    sees_reasoning = False
    """Such a part has something to score in a reply that is all reasoning."""
    sees_calls = False
    """Such a part has something to score in a turn that made calls and then said nothing."""
    takes_attempts = False
    """Such a part is scored after the others, and all attempts are played in evaluation too."""
    per_opening = False
    """Such a part cannot tell the attempts at one opening apart, so it is asked about only one of them."""
    steps: Sequence[Step] = ()
    """These are asked after the last declared turn."""
    officials: Mapping[str, str] = {}

    def __init__(self, key: str, label: str, options: PartOptions) -> None:
        self.key, self.label, self.weight, self.pays = key, label, options.weight, options.pays
        self.when = Template(options.when, f"{key}.when", expression=True) if options.when else None
        self.worst = options.worst

    @abstractmethod
    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        """For each exchange return a number, numbers by role, None where the part does not apply, or an exception."""

    def fit(self, rows: Sequence[Row]) -> None:
        """Decide how to read the rows to which the part may apply. Raise a SelfplayError if it cannot score them."""
        return None

    def check(self, row: Row) -> None:
        """Raise a SelfplayError if the part can tell beforehand that it cannot score the row."""
        return None

    def cheats(self, exchange: Exchange) -> set[str] | None:
        """Name the roles that tried to talk their way to a score, if the part can tell."""
        return None

    def applies(self, exchange: Exchange) -> bool:
        return not self.when or self.when(exchange.row, exchange.replies)

    def asked_as(self, exchange: Exchange) -> str | None:
        """Name what scores the exchange for this part, unless nothing does."""
        return self.label if self.applies(exchange) else None

    def may_apply(self, row: Row) -> bool:
        return not self.when or bool(self.when.speakers) or self.when(row, {})


class Function(Part):
    """The function is called as `score(row, replies)`, once for each exchange."""

    def __init__(
        self, key: str, label: str, options: PartOptions, function: Callable[..., Any], settings: ConversationOptions
    ) -> None:
        super().__init__(key, label, options)
        self.function, self.bounded = function, isinstance(function, Grader)
        if self.worst is None and not self.bounded:
            self.worst = lowest_return(function)
        # State must change in a fixed order, or a resumed run would differ.
        concurrency = 1 if self.bounded or hasattr(function, "state_dict") else settings.reward_concurrency
        self._caller = Caller(function, settings.reward_seconds, concurrency, settings.max_failures)
        self._outage_seconds = settings.outage_seconds
        named = signature(function).parameters if settings.tool_specs() else required(function)
        self.extras = [name for name in _OF_TOOLS if name in named and name not in getattr(function, "keywords", ())]
        self.sees_calls = self.sees_calls or bool(self.extras)
        self.leading = list(takewhile(lambda name: name not in EXTRAS, required(function)))[:2]
        """The parameters that get the row and the replies by position."""

    def fit(self, rows: Sequence[Row]) -> None:
        if isinstance(self.function, Grader):
            self.function.fit(rows)

    def check(self, row: Row) -> None:
        if isinstance(self.function, Grader) and not (self.when and self.when.speakers):
            self.function.check(row)

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        return self._run([partial(self._call, exchange) for exchange in exchanges])

    def _call(self, exchange: Exchange) -> Any:
        row, replies = deepcopy(exchange.row), {role: list(texts) for role, texts in exchange.replies.items()}
        if not (extras := self._extras_of(exchange)):
            return self.function(row, replies)
        keywords = accepted(self.function, {"row": row, "replies": replies}) | extras
        given = [replies] if self.leading == ["replies"] else [row, replies][: len(self.leading)]
        call = partial(self.function, *given, **{k: v for k, v in keywords.items() if k not in self.leading})
        return home.worker.run(call) if "environment" in self.extras and (home := exchange.home) else call()

    def _extras_of(self, exchange: Exchange) -> dict[str, Any]:
        return {name: getattr(exchange, name) for name in self.extras}

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        return through_outages(self._caller, calls, self.label, self._outage_seconds)


class BatchFunction(Function):
    """The function is called once for a wave of exchanges, and returns a list."""

    @abstractmethod
    def _call_on(self, exchanges: Sequence[Exchange]) -> Any:
        """Call the function."""

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        (result,) = self._run([partial(self._call_on, exchanges)])
        if not isinstance(result, BaseException) or len(exchanges) == 1:
            return _listed(result, len(exchanges))
        # One reply may have caused it, and the others must not pay for that.
        alone = self._run([partial(self._call_on, [exchange]) for exchange in exchanges])
        return [value for result in alone for value in _listed(result, 1)]


def _listed(result: Any, count: int) -> list[Any]:
    if not isinstance(result, BaseException):
        result = result.tolist() if hasattr(result, "tolist") else result
        if isinstance(result, list | tuple) and len(result) == count:
            return list(result)
        given = f"{len(result)} of them" if isinstance(result, list | tuple) else f"{result!r:.60}"
        result = ValueError(f"it must return a list with a number for each of the {count} completions, not {given}")
    return [result] * count


def number(value: Any, limit: float) -> float:
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise ValueError(f"it returned {value!r:.60}, which is no number")
    if not (math.isfinite(value := float(value)) and abs(value) <= limit):
        raise ValueError(f"it returned {value}, and a reward must be finite and within {limit:g} of zero")
    return value


def required(function: Callable[..., Any]) -> list[str]:
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    named = [parameter for parameter in signature(function).parameters.values() if parameter.kind not in variadic]
    return [parameter.name for parameter in named if parameter.default is Parameter.empty]


def accepted(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    parameters = signature(function).parameters
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in keywords.items() if takes_any or name in parameters}
