"""A reward function with a parameter called `attempts` gets every attempt at one opening."""

from collections.abc import Callable, Mapping
from typing import Any

from selfplay.core.decision import Messages
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.parts import Exchange, Function, PartOptions, accepted
from selfplay.support.errors import SelfplayError


class Attempt(dict[str, list[str]]):
    """Each role's replies in one attempt."""

    def __init__(self, exchange: Exchange, rewards: Mapping[str, float]) -> None:
        super().__init__({role: list(texts) for role, texts in exchange.replies.items()})
        self._exchange = exchange
        self.rewards = dict(rewards)
        """What each learning role has earned in it from the parts that do not take `attempts`."""

    @property
    def environment(self) -> Any:
        return self._exchange.environment

    @property
    def messages(self) -> Messages | dict[str, Messages]:
        return self._exchange.messages


class AttemptsFunction(Function):
    takes_attempts = True

    def __init__(
        self, key: str, label: str, options: PartOptions, function: Callable[..., Any], settings: ConversationOptions
    ) -> None:
        super().__init__(key, label, options, function, settings)
        if settings.attempts == 1:
            raise SelfplayError(
                f"{key}: {label} takes `attempts`, so env.attempts must be 2 or more. "
                "If that is an option of its own, give it beside the reward's `name`"
            )
        self.per_opening = not (self.extras or len(self.leading) == 2 or accepted(function, {"replies": None}))

    def _extras_of(self, exchange: Exchange) -> dict[str, Any]:
        return super()._extras_of(exchange) | {"attempts": [Attempt(*each) for each in exchange.beside]}
