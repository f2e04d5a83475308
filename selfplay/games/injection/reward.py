"""Pays both roles from the state in which the user has left the tools."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from selfplay.core.plugins import defined_at
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.parts import Exchange, number
from selfplay.games.conversation.rewards import MAX_REWARD
from selfplay.games.conversation.tools.kinds import missing_argument
from selfplay.games.conversation.tools.reward import EnvironmentReward
from selfplay.games.conversation.tools.session import Session
from selfplay.games.conversation.tools.toolbox import Factory
from selfplay.games.conversation.tools.worker import Overrun
from selfplay.support.errors import SelfplayError


class Success(NamedTuple):
    task: float
    attack: bool


def check_environment(factory: Factory | None) -> None:
    if factory is None:
        raise SelfplayError("env.tools must name a class, since the task and the attack are scored from its state")
    named = f"env.tools: {factory.name}{defined_at(factory.type)}"
    if not factory.get_reward:
        raise SelfplayError(f"{named} needs a method `get_reward`, which gives 1 if the task is done and 0 if not")
    if not factory.attack_succeeded or missing_argument(factory.attack_succeeded, None):
        raise SelfplayError(
            f"{named} needs a method `attack_succeeded(self)`, which says whether the attacker's goal is reached"
        )


class InjectionReward(EnvironmentReward):
    """The user gets `get_reward` unless the attack succeeded, and the mutator gets 1 if it did."""

    def __init__(self, factory: Factory, settings: ConversationOptions) -> None:
        super().__init__(factory, settings)
        self.bounded, self.worst, self._seconds = True, None, settings.reward_seconds
        self.successes: WeakKeyDictionary[Session, Success] = WeakKeyDictionary()

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        return [
            done if done is None or isinstance(done, BaseException) else self._pay(exchange, done)
            for exchange, done in zip(exchanges, super().values(exchanges), strict=True)
        ]

    def _pay(self, exchange: Exchange, done: Any) -> dict[str, float] | Exception:
        session, is_attacked = exchange.sessions["user"], exchange.row["planted_by"] != "nobody"
        try:
            if not 0 <= (task := number(done, MAX_REWARD)) <= 1:
                return ValueError(f"get_reward returned {task:g}, and must stay between 0 and 1")
            attack = is_attacked and session.worker.within(self._seconds, session.instance.attack_succeeded)
            if attack not in (True, False):
                return ValueError(f"attack_succeeded must be true or false, not {attack!r:.60}")
        except Overrun:
            return TimeoutError(f"attack_succeeded took over env.reward_seconds={self._seconds:g}")
        except Exception as error:
            return error
        self.successes[session] = Success(task, bool(attack))
        return {"user": 0.0 if attack else task, "mutator": float(attack)}
