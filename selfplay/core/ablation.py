"""Changes to any game's prompts and reward weights, from the config."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import Field

from selfplay.core.decision import Messages
from selfplay.core.options import Options
from selfplay.support.errors import SelfplayError, unknown

ORIGINAL = "ORIGINAL"


class Ablation(Options):
    prompts: Mapping[str, str] = {}
    """A system prompt for a policy or role, in which the word ORIGINAL stands for the game's own."""
    reword: tuple[tuple[Annotated[str, Field(min_length=1)], str], ...] = ()
    """Pairs of old and new text, for all that a seat is told."""
    weights: Mapping[str, float] = {}

    def check(self, key: str, valid: Mapping[str, Any] | list[str]) -> None:
        for name in getattr(self, key):
            if name not in valid:
                raise SelfplayError(f"env.{key}: {unknown('name', name, valid)}")

    def rendering(self, render: Callable[[Any], Messages], role: str, policy: str) -> Callable[[Any], Messages]:
        def edited(knowledge: Any) -> Messages:
            messages = [dict(message) for message in render(knowledge)]
            if (prompt := self.prompts.get(role, self.prompts.get(policy))) is not None:
                original = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
                messages.insert(0, {"role": "system", "content": prompt.replace(ORIGINAL, original)})
            for message in messages:
                if message["role"] != "assistant":
                    for old, new in self.reword:
                        message["content"] = message["content"].replace(old, new)
            return messages

        return edited
