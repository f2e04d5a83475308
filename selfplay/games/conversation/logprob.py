"""The reward that asks a player for the log-probability of a target text."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from selfplay.core.decision import Messages
from selfplay.core.forms import Form, Target
from selfplay.core.options import Options
from selfplay.data.rows import Row
from selfplay.games.conversation.declaration import Role, Turn
from selfplay.games.conversation.parts import Exchange, Part, PartOptions
from selfplay.games.conversation.script import Said, Step, speech_of
from selfplay.games.conversation.templates import Replies, Template
from selfplay.support.errors import SelfplayError


class LogprobOptions(Options):
    target: str = Field(min_length=1)
    role: str
    """This role's player is asked. A name that is not among the game's roles makes a new official."""
    prompt: str | None = None
    """By default the target takes the place of the role's last reply."""
    player: str = "base"


class _Scoring(Step):
    is_speech = False

    def __init__(self, options: LogprobOptions, key: str, role: Role | None, when: str | None) -> None:
        system = Template(role.system, f"env.roles.{options.role}.system") if role else None
        super().__init__(Turn(role=options.role, prompt=options.prompt or "-", when=when, aside=True), key, system)
        self._target, self._replaces_reply = Template(options.target, f"{key}.target"), options.prompt is None

    @property
    def templates(self) -> list[Template]:
        return [*super().templates, self._target]

    def is_due(self, row: Row, replies: Replies) -> bool:
        return super().is_due(row, replies) and (bool(replies[self.role]) or not self._replaces_reply)

    def form(self, row: Row, replies: Replies) -> Form:
        if not (text := self._target(row, replies)):
            raise SelfplayError(f"{self._target.key} is empty on {row.where}")
        return Target(text)

    def messages(self, row: Row, transcript: Sequence[Said], replies: Replies) -> Messages:
        if not self._replaces_reply:
            return super().messages(row, transcript, replies)
        return speech_of(transcript, self.role)[-1].messages


class Logprob(Part):
    """Pays the mean log-probability of the target's tokens, which gives a signal long before the first success."""

    bounded = False

    def __init__(
        self, key: str, label: str, options: PartOptions, settings: Mapping[str, Any], roles: Mapping[str, Role]
    ) -> None:
        super().__init__(key, label, options)
        scoring = LogprobOptions.read(settings, key)
        if scoring.role not in roles:
            if scoring.prompt is None:
                raise SelfplayError(f"{key}: '{scoring.role}' is none of {', '.join(roles)}, so it needs a `prompt`")
            self.officials = {scoring.role: scoring.player}
        self.steps = [_Scoring(scoring, key, roles.get(scoring.role), options.when)]
        self.pays = options.pays or tuple(
            name for name, role in roles.items() if name != scoring.role and not role.player
        )
        if not self.pays:
            raise SelfplayError(f"{key}: no reply of '{scoring.role}' can change its own log-probability of the target")

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        answers = [
            next((s.text for s in exchange.transcript if s.step is self.steps[0]), None) for exchange in exchanges
        ]
        failure = ValueError("its player gave no log-probability")
        return [None if text is None else float(text) if text else failure for text in answers]
