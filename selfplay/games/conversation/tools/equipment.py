"""The tools of all of a game's roles."""

from collections.abc import Collection, Mapping
from copy import copy
from typing import Self

from selfplay.data.fields import ROW_NUMBERS, fold
from selfplay.data.rows import Row
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.tools.seeding import Seeder
from selfplay.games.conversation.tools.session import Session, StandIn
from selfplay.games.conversation.tools.toolbox import ROUTING_COLUMN, Factory, Toolbox, load_toolboxes
from selfplay.support.errors import SelfplayError, unknown


class Equipment:
    """It is false if no role has tools."""

    def __init__(self, settings: ConversationOptions, roles: Collection[str]) -> None:
        self._settings, self._seeder = settings, Seeder()
        self._session_type = Session
        factories: dict[str, Factory] = {}
        self._toolboxes = {
            role: load_toolboxes(key, spec, factories)
            for role, (key, spec) in settings.tool_specs().items()
            if role in roles
        }
        self.roles, self.factories = tuple(self._toolboxes), tuple(factories.values())
        self.resets = any(factory.reset for factory in self.factories)
        self.pays = any(factory.get_reward for factory in self.factories)

    def __bool__(self) -> bool:
        return bool(self.roles)

    def with_stand_ins(self) -> Self:
        other = copy(self)
        other._session_type = StandIn
        return other

    def toolbox(self, role: str, row: Row) -> Toolbox:
        routes = self._toolboxes[role]
        if None in routes:
            return routes[None]
        if (route := str(row.get(ROUTING_COLUMN))) not in routes:
            problem = unknown(ROUTING_COLUMN, route, map(str, routes))
            raise SelfplayError(f"{row.where}: the column `{ROUTING_COLUMN}` chooses the tools, and has an {problem}")
        return routes[route]

    def toolboxes_of(self, role: str) -> list[Toolbox]:
        return list(self._toolboxes.get(role, {}).values())

    def schemas_of(self, role: str) -> str | None:
        """Return the role's tools as JSON, unless it has none or they depend on the row."""
        texts = {toolbox.text for toolbox in self.toolboxes_of(role)}
        return texts.pop() if len(texts) == 1 else None

    def check(self, row: Row) -> None:
        """Raise a SelfplayError if an environment cannot be reset from the row."""
        for role in self.roles:
            if factory := self.toolbox(role, row).factory:
                factory.keywords(row)

    def check_attempts(self, before: Collection[str], after: Collection[str]) -> None:
        """Attempts share what was played `before` they part, and no instance can be copied for what comes `after`."""
        shared = self._factories_of(before) & self._factories_of(after)
        if shared and self._settings.attempts > 1:
            raise SelfplayError(
                f"env.attempts={self._settings.attempts}: {min(each.name for each in shared)} is used both before and "
                "after the attempts part ways, and its instance cannot be copied. Set env.attempts=1"
            )

    def _factories_of(self, roles: Collection[str]) -> set[Factory]:
        toolboxes = (toolbox for role in roles for toolbox in self.toolboxes_of(role))
        return {toolbox.factory for toolbox in toolboxes if toolbox.factory}

    def reset_columns(self, columns: Collection[str]) -> list[list[str]]:
        """List what may tell rows with one prompt apart: the columns that `reset` names, and then all that it gets."""
        named = {fold(name) for factory in self.factories for name in factory.columns} | {ROUTING_COLUMN}
        choices = [[name for name in columns if fold(name) in named]]
        if any(factory.takes_any for factory in self.factories):
            choices += [[name for name in columns if fold(name) not in ROW_NUMBERS], list(columns)]
        return choices

    def without_routing(self, columns: Collection[str]) -> list[str]:
        is_routed = any(factory.is_routed for factory in self.factories)
        return [name for name in columns if not (is_routed and fold(name) == ROUTING_COLUMN)]

    def sessions(self, row: Row, seed: int, shared: Mapping[str, Session] = {}) -> dict[str, Session]:
        """Return a session for each role, of which none has begun. Roles with one environment have one session."""
        sessions, by_factory = dict(shared), {}
        for role in self.roles:
            if role not in sessions:
                factory = self.toolbox(role, row).factory
                if factory not in by_factory:
                    by_factory[factory] = self._session_type(factory, row, seed, self._settings, self._seeder)
                sessions[role] = by_factory[factory]
        return sessions
