"""`selfplay serve env=...`: one seat of a game, for OpenEnv's clients."""

import secrets
import socket
from collections.abc import Mapping
from threading import Lock
from typing import Any, get_args

from selfplay.arena.seat import Seat, check_seat
from selfplay.config.commands import ServeConfig
from selfplay.core.forms import Schema
from selfplay.core.seeds import Split
from selfplay.core.tools import Tools
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.support.errors import SelfplayError
from selfplay.support.extras import require

_ROUTES = ("/ws", "/health", "/schema")  # its other HTTP routes keep no state and limit no size


def make_app(config: ServeConfig) -> Any:
    server = require("openenv.core.env_server", "openenv")
    game = config.make_game()
    key, lock = check_seat(game, config.seat), Lock()
    others = Roster(game, config).lineup(read_sources(game, config.players_of(game), config.model), config.sampling)

    class Move(server.Action):  # type: ignore[name-defined]
        message: str
        """To call tools it is JSON: `{"content": ..., "tool_calls": [{"name": ..., "arguments": {...}}]}`."""

    class Turn(server.Observation):  # type: ignore[name-defined]
        role: str
        messages: list[dict[str, Any]]
        options: tuple[str, ...] | None = None
        reply_schema: dict[str, Any] | None = None
        tools: dict[str, Any] | None = None
        """The `schemas` of the tools on offer, with `calls`, `only` and `parallel` as in `Tools`."""
        ending: dict[str, str] | None = None
        metrics: dict[str, float]

    class Table(server.Environment):  # type: ignore[name-defined]
        """One client's environment. Clients share a lock, since the other seats may share a model."""

        SUPPORTS_CONCURRENT_SESSIONS = True
        _seat: Seat | None = None

        def reset(self, seed: int | None = None, split: Split = "train", attempt: int = 0) -> Turn:
            if not isinstance(seed, int | None) or not isinstance(attempt, int) or split not in get_args(Split):
                raise SelfplayError("seed and attempt must be integers, and split train, validation or test")
            with lock:
                self._seat = Seat(game, others, key, secrets.randbits(63) if seed is None else seed, attempt, split)
                return self._turn(self._seat, 0.0)

        def step(self, action: Move) -> Turn:
            if (seat := self._seat) is None:
                raise SelfplayError("call reset first")
            with lock:
                reward_so_far = seat.reward if seat.state.answered[seat.number] else 0.0
                seat.reply(action.message)
                return self._turn(seat, reward_so_far)

        @staticmethod
        def _turn(seat: Seat, reward_so_far: float) -> Turn:
            decision, ending = seat.decision, seat.state.ending
            form, has_reward = decision and decision.form, seat.state.answered[seat.number] or ending
            tools = None
            if isinstance(form, Tools):
                tools = {"schemas": form.schemas, "calls": form.calls, "only": form.only, "parallel": form.parallel}
                form = form.answer
            return Turn(
                role=seat.state.roles[seat.number],
                messages=decision.messages if decision else [],
                options=getattr(form, "options", None),
                reply_schema=form.schema if isinstance(form, Schema) else None,
                tools=tools,
                ending=ending._asdict() if ending else None,
                metrics=seat.metrics,
                done=ending is not None,
                reward=seat.reward - reward_so_far if has_reward and (not ending or ending.counts) else 0.0,
            )

        @property
        def state(self) -> Any:
            return server.State(step_count=self._seat.state.answered[self._seat.number] if self._seat else 0)

    app = server.create_fastapi_app(Table, Move, Turn, max_concurrent_envs=config.max_clients)
    app.router.routes[:] = [route for route in app.router.routes if route.path in _ROUTES]
    return app


def run_server(values: Mapping[str, Any]) -> None:
    config = ServeConfig.read(values)
    app, uvicorn = make_app(config), require("uvicorn", "openenv")
    try:
        listener = socket.create_server((config.host, config.port))
    except OSError as error:
        raise SelfplayError(f"cannot listen on host={config.host} port={config.port}: {error.strerror}") from None
    with listener:
        print(f"Serving {config.env.name} at http://{config.host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, ws_max_size=config.max_message_bytes, log_level="critical")).run([listener])
