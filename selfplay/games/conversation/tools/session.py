"""One environment's instance in one branch of a match, and the calls that are made on it."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import copy, deepcopy
from functools import partial
from typing import Any, NamedTuple

from selfplay.core.schemas import Json
from selfplay.core.tools import ToolCall, result_message
from selfplay.data.rows import Row
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.outages import is_outage
from selfplay.games.conversation.tools.kinds import UnmarkedFactory, refuse_environment
from selfplay.games.conversation.tools.results import error_text, problem_of, result_text, shown, wrong_argument
from selfplay.games.conversation.tools.seeding import Seeder
from selfplay.games.conversation.tools.toolbox import Factory, Toolbox
from selfplay.games.conversation.tools.worker import InlineWorker, Overrun, ThreadWorker
from selfplay.support.errors import Outage, SelfplayError, raised_at

_WRONG_THREAD = re.compile("can only be used in that same thread|only works in main thread|no current event loop in")
_DEPTH_SEARCHED = 3
_FILLER = "some words " * 20


class Result(NamedTuple):
    text: str
    failed: bool = False
    whole: str | list[Any] | None = None
    """What TRL would keep of it: a list as it is, and anything else as uncut text."""


class Session:
    """A role that has only functions has a session without an instance."""

    def __init__(
        self, factory: Factory | None, row: Row, seed: int, settings: ConversationOptions, seeder: Seeder
    ) -> None:
        self.factory, self._row, self._seed, self._settings, self._seeder = factory, row, seed, settings, seeder
        self.worker = ThreadWorker() if settings.tool_threads else InlineWorker()
        self.instance: Any = None
        self.opening = ""
        """The text that `reset` returned."""
        self.rewrite: Callable[[str], str] = str
        """A game may change each result before it is shown."""
        self._is_closed = False
        self._wholes: dict[int, tuple[Json, str | list[Any]]] = {}
        """By the identity of a result's message, which is kept so that no other takes it over."""

    def start(self) -> Future[None]:
        return self._seeder.noted(self.worker.background(self._start))

    def call(self, toolbox: Toolbox, calls: Sequence[ToolCall]) -> Future[list[Result]]:
        """Make the calls in order, each within its time."""

        def results() -> list[Result]:
            self._seeder.wait_for_resets()
            found = [self._result(toolbox, call) for call in calls]
            return [result._replace(text=self.rewrite(result.text)) for result in found]

        return self.worker.background(results)

    def message(self, call: ToolCall, result: Result) -> Json:
        message = result_message(call, result.text)
        if result.whole is not None and result.whole != result.text:
            self._wholes[id(message)] = message, result.whole
        return message

    def whole_result(self, message: Json) -> str | list[Any] | None:
        """Return what the tool gave, if this is the message of a result that the model read in another form."""
        return copy(self._wholes[id(message)][1]) if id(message) in self._wholes else None

    def close(self) -> None:
        self._is_closed = True
        self.worker.close()

    @property
    def is_thread_bound(self) -> bool:
        return isinstance(self.worker, ThreadWorker) and bool(self.worker.connections())

    def _start(self) -> None:
        if (factory := self.factory) is None:
            return
        keywords, seconds = deepcopy(factory.keywords(self._row)), self._settings.tool_seconds
        where = f"{factory.name}, on {self._row.where}"
        try:
            with self._seeder.seeded(self._seed):
                if self._is_closed:  # while it waited for its turn
                    return
                self.instance = self.worker.within(seconds, factory.instance)
                if isinstance(self.worker, ThreadWorker):
                    self.worker.connections = partial(_connections_in, self.instance)
                opening = factory.reset and self.worker.within(seconds, partial(self.instance.reset, **keywords))
        except Overrun:
            raise Outage(f"{where}: it was not made and reset within env.tool_seconds={seconds:g}") from None
        except SelfplayError:
            raise
        except (Exception, SystemExit) as error:
            check_thread(error)
            raise (Outage if is_outage(error) else SelfplayError)(f"{where}: {raised_at(error)}") from error
        is_text = isinstance(opening, list) and all(isinstance(block, dict) and "text" in block for block in opening)
        if not (opening is None or isinstance(opening, str) or is_text):
            raise SelfplayError(f"{where}: reset must return text or None, not {opening!r:.60}")
        self.opening = shown(result_text(opening or ""), sys.maxsize)

    def _result(self, toolbox: Toolbox, call: ToolCall) -> Result:
        (name, arguments), settings = call, self._settings
        if self._is_closed:
            problem: str | None = "the match is over"
        elif name not in toolbox.schemas:
            problem = f"Tool {name} not found."
        elif not (problem := wrong_argument(toolbox.schemas[name]["function"]["parameters"], arguments)):
            tool = toolbox.functions.get(name) or getattr(self.instance, name)
            try:
                run = partial(_run, tool, deepcopy(arguments), is_function=name in toolbox.functions)
                result: Result = self.worker.within(settings.tool_seconds, run)
                return result._replace(text=shown(result.text, settings.max_result_characters))
            except UnmarkedFactory:
                raise
            except Overrun:
                problem = f"no result within {settings.tool_seconds:g} seconds"
            except (Exception, SystemExit) as error:
                check_thread(error)
                problem = problem_of(error)
        return Result(shown(error_text(problem or "", arguments), settings.max_result_characters), failed=True)


class StandIn(Session):
    """Runs none of the user's code, and gives text of a usual length for an opening and for each result."""

    def _start(self) -> None:
        self.opening = _FILLER if self.factory and self.factory.reset else ""

    def _result(self, toolbox: Toolbox, call: ToolCall) -> Result:
        return Result(shown(f"{self._seed} {_FILLER}", self._settings.max_result_characters))


def _run(tool: Any, arguments: dict[str, Any], is_function: bool) -> Any:
    """The result becomes text where it was made, since its `__str__` is the user's code too."""

    def read(value: Any) -> Result:
        if is_function:
            refuse_environment(tool, value)
        text = result_text(value)
        return Result(text, whole=value if isinstance(value, list) else text)

    async def awaited() -> Result:
        try:
            return read(await returned)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():  # by the time limit
                raise
            raise RuntimeError(problem_of(error)) from error
        except SystemExit as error:
            raise RuntimeError(problem_of(error)) from error

    try:
        returned = tool(**arguments)
    except asyncio.CancelledError as error:  # which is no Exception, and so would end the run
        raise RuntimeError(problem_of(error)) from error
    return awaited() if inspect.isawaitable(returned) else read(returned)


def check_thread(error: BaseException) -> None:
    """Stop at code that needs the main thread, since it would fail on every call, whatever the model did."""
    if type(error).__name__ in ("ProgrammingError", "ValueError", "RuntimeError") and _WRONG_THREAD.search(str(error)):
        raise SelfplayError(
            f"{raised_at(error)}. Each match's tools have a thread of their own. To run them all on the main thread, "
            "one at a time, set env.tool_threads=false"
        ) from error


def _connections_in(instance: Any) -> list[Any]:
    """Find SQLite connections among the attributes, and among theirs."""
    if (sqlite3 := sys.modules.get("sqlite3")) is None:
        return []
    found, level = [], [instance]
    for _ in range(_DEPTH_SEARCHED):
        holders = (each if isinstance(each, dict) else getattr(each, "__dict__", {}) for each in level)
        level = [value for holder in holders if isinstance(holder, dict) for value in list(holder.values())[:100]]
        found += [each.connection if isinstance(each, sqlite3.Cursor) else each for each in level]
    return [each for each in found if isinstance(each, sqlite3.Connection)]
