"""The reward that an environment gives through its own `get_reward`."""

from collections.abc import Sequence
from typing import Any

from selfplay.core.plugins import defined_at
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.parts import Exchange, Function, PartOptions
from selfplay.games.conversation.tools.session import Session
from selfplay.games.conversation.tools.toolbox import Factory


class EnvironmentReward(Function):
    """As in TRL it has the weight 1 and its class's name, and applies to the matches of exactly that class."""

    sees_calls = True

    def __init__(self, factory: Factory, settings: ConversationOptions) -> None:
        assert factory.get_reward is not None
        super().__init__(factory.name, factory.type.__name__, PartOptions(), factory.get_reward, settings)
        self.type = factory.type

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        """Attempts may share an instance, which is asked only once."""
        sessions = [self._session(exchange) for exchange in exchanges]
        distinct = {session: exchange for session, exchange in zip(sessions, exchanges, strict=True) if session}
        values = dict(zip(distinct, super().values(list(distinct.values())), strict=True))
        return [values[session] if session else None for session in sessions]

    def asked_as(self, exchange: Exchange) -> str | None:
        return f"{self.label}.get_reward{defined_at(self.function)}" if self._session(exchange) else None

    def _session(self, exchange: Exchange) -> Session | None:
        return next((each for each in exchange.sessions.values() if type(each.instance) is self.type), None)

    def _call(self, exchange: Exchange) -> Any:
        session = self._session(exchange)
        assert session is not None
        return session.worker.run(session.instance.get_reward)
