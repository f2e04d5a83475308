"""A game that an OpenEnv server keeps."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from pydantic import Field

from selfplay.core.decision import Decision, Messages
from selfplay.core.forms import Choice, Form, Schema, Text
from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.core.schemas import compact
from selfplay.core.seeds import Split
from selfplay.core.state import Ending, State
from selfplay.core.tools import Tools
from selfplay.support.errors import SelfplayError
from selfplay.support.extras import require

MAX_DROPS_IN_A_ROW = 20
DROPPED, UNREADABLE = Ending("server_failed", "discarded"), Ending("unreadable")


class OpenEnvOptions(Options):
    url: str | None = Field(default=None, pattern=r"^(http|ws)s?://[^@?]+$")
    action_field: str | None = "message"
    observation_field: str | None = None
    reward_range: tuple[float, float] = (-1.0, 1.0)
    max_turns: int = Field(default=200, ge=1, le=100_000)
    timeout_seconds: float = Field(default=60, gt=0)


class Deal(NamedTuple):
    seed: int
    split: Split


def _render(messages: Sequence[str]) -> Messages:
    return [json.loads(message) for message in messages]


def _message(role: str, content: str) -> str:
    return compact({"role": role, "content": content})


class OpenEnvState(State):
    game: "OpenEnv"

    def __init__(self, game: "OpenEnv", deal: Deal, seed: int) -> None:
        super().__init__(game, ["player"])
        client = game.client_type(base_url=game.options.url, message_timeout_s=game.options.timeout_seconds)
        self._client = client.sync() if hasattr(client, "sync") else client  # newer clients are asynchronous
        self._paid, self._metrics = 0.0, dict[str, float]()
        self._messages: tuple[str, ...] = ()
        """Each is JSON, since a decision's knowledge is immutable."""
        self._form: Form = Text()
        self._call(lambda: self._client.reset(seed=deal.seed, split=deal.split, attempt=seed))

    def _call(self, request: Callable[[], Any]) -> None:
        game = self.game
        try:
            self._take(request())
        except Exception as error:  # the connection, the server's own errors, and whatever it may send
            if self.answered[0] and "VALIDATION_ERROR" in str(error):  # the player's fault, so it is no way out
                self.ending, self.unreadable[0] = UNREADABLE, 1
                return
            self.ending, self._paid, game.drops = DROPPED, 0.0, game.drops + 1
            if game.drops >= MAX_DROPS_IN_A_ROW:
                raise SelfplayError(
                    f"{game.options.url} failed {game.drops} matches in a row: {error!r:.300}"
                ) from None
        finally:
            if self.done:
                game.drops *= self.ending is DROPPED
                with suppress(Exception):
                    self._client.close()

    def _take(self, result: Any) -> None:
        seen, field = result.observation, self.game.options.observation_field
        self._paid += float(result.reward or 0)
        if not math.isfinite(self._paid):
            raise ValueError("its reward is not finite")
        if result.done:
            ending = seen.get("ending")
            self.ending = DROPPED if isinstance(ending, dict) and ending.get("kind") == "discarded" else Ending("done")
            numbers = seen.get("metrics") or {}
            self._metrics = {
                name: float(v) for name, v in numbers.items() if isinstance(v, int | float) and math.isfinite(v)
            }
        elif self.answered[0] >= self.game.max_turns:
            self.ending = Ending("turn_limit", "truncated")
        elif field is None and "reply_schema" in seen:  # from `selfplay serve`
            self._messages = tuple(map(compact, seen["messages"]))
            schema = seen["reply_schema"]
            answer = Choice(seen["options"]) if seen["options"] else Schema.of(schema) if schema else Text()
            self._form = Tools.of(answer=answer, **seen["tools"]) if seen.get("tools") else answer
        else:
            text = json.dumps(seen, ensure_ascii=False) if field is None else str(seen[field])
            self._messages += (_message("user", text),)
            self._form = Text() if self.game.options.action_field else Schema.of({"type": "object"})

    def ask(self) -> Sequence[Decision]:
        return [Decision(0, "player", self._form, self._messages, _render)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        move, field = moves[0] or "", self.game.options.action_field
        self._messages += (_message("assistant", move),)
        if move:
            self._call(lambda: self._client.step({field: move} if field else json.loads(move)))
        else:  # it forfeits anyway, and the server might refuse it, which would spare it the penalty
            self.ending = UNREADABLE
            self._client.close()

    def payoffs(self) -> Sequence[float]:
        low, high = self.game.payoff_range
        if self.ending and self.ending.kind != "discarded" and not low <= round(self._paid, 6) <= high:
            raise SelfplayError(
                f"{self.game.options.url} paid {self._paid:g}, outside env.reward_range=[{low:g},{high:g}]"
            )
        return [self._paid]

    def metrics(self, seat: int) -> dict[str, float]:
        return self._metrics


class OpenEnv(Game):
    name = "openenv"
    can_fork = False
    options_type = OpenEnvOptions
    seats = 1
    policies: Mapping[str, str] = {"player": "player"}
    pays_per_turn = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.options.url is None:
            raise SelfplayError("env.url must name the server, as in env.url=http://127.0.0.1:8000")
        self.client_type = require("openenv.core.generic_client", "openenv").GenericEnvClient
        self.payoff_range, self.max_turns = self.options.reward_range, self.options.max_turns
        self.drops = 0

    def deal(self, rng: Random, split: Split) -> Deal:
        return Deal(rng.getrandbits(31), split)

    def begin(self, deal: Deal, seed: int) -> OpenEnvState:
        return OpenEnvState(self, deal, seed)


GAME = OpenEnv
