"""The keys of `env=agent`."""

from typing import Annotated

from pydantic import Field, field_validator

from selfplay.core.plugins import Spec
from selfplay.games.conversation.declaration import RowOptions


class AgentOptions(RowOptions):
    shown: tuple[str, ...] = ()
    agent: Spec | None = None
    roles: tuple[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], ...] = Field(("assistant",), min_length=1)
    agent_seconds: float = Field(default=300.0, gt=0, le=86_400)
    max_requests: int = Field(default=64, ge=1, le=10_000)
    worst: float = 0.0
    max_failures: int = Field(default=90, ge=1, le=100)
    shared_loop: bool | None = None
    patience: float = Field(default=0.25, ge=0, le=3600)

    @field_validator("roles")
    @classmethod
    def _distinct(cls, roles: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(roles)) < len(roles):
            raise ValueError("each role may be named only once")
        return roles
