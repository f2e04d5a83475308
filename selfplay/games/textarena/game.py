"""TextArena's games."""

import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from pydantic import Field

from selfplay.core.bots import Bot, random_bot
from selfplay.core.decision import Decision, Messages
from selfplay.core.forms import Choice, Text
from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.core.seeds import Split
from selfplay.core.state import Ending, State
from selfplay.games.textarena.table import LOSS, WIN, Table
from selfplay.games.textarena.views import MOVE, listed_moves
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.extras import require

_ROLE_PROBES = 30
_NO_ROLE = re.compile(r"player\d*")
_FORGERY = re.compile(r"<([^\s<>]+)>|\[(GAME|/?INST)\]")


class TextArenaOptions(Options):
    id: str = "KuhnPoker-v0-train"
    players: int = Field(default=2, ge=1, le=30)
    options: Mapping[str, Any] = {}
    listed_moves: bool = True
    max_turns: int = Field(default=500, ge=1, le=100_000)


def _render(observation: str) -> Messages:
    return [{"role": "user", "content": observation.strip()}]


def _random_move(decision: Decision, seed: int) -> str:
    """Where no moves are listed, one of the examples in brackets, which need not be legal."""
    examples = [move for move in MOVE.findall(decision.knowledge) if not re.fullmatch(r"\[(GAME|Player.*)\]", move)]
    return Random(seed).choice(examples) if examples and isinstance(decision.form, Text) else random_bot(decision, seed)


def _table(chosen: TextArenaOptions, seed: int) -> Table:
    return Table(chosen.id, chosen.players, chosen.options, seed)


def _described(error: Exception) -> str:
    hint = "; it needs a newer Python" if isinstance(error, SyntaxError) else ""
    return f"{type(error).__name__}: {error!s:.300}{hint}"


class TextArenaState(State):
    def __init__(self, game: Game, deal: int) -> None:
        self._table = _table(game.options, deal)
        super().__init__(game, self._table.roles)
        self._rewards = [0.0] * len(self.roles)
        self._seat, self._prompt = self._table.observe()

    def ask(self) -> Sequence[Decision]:
        moves = listed_moves(self._table.received[self._seat]) if self.game.options.listed_moves else ()
        return [Decision(self._seat, self.roles[self._seat], Choice(moves) if moves else Text(), self._prompt, _render)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        (move,) = moves.values()
        one_line = _FORGERY.sub(lambda found: f"({found[1] or found[2]})", " ".join((move or "").split()))
        try:
            is_over = self._table.step(one_line)
        except Exception as error:
            name = self.game.options.id
            raise SelfplayError(f"TextArena's {name} failed on {one_line!r:.80}: {_described(error)}") from error
        if is_over:
            self._rewards = self._table.close()
            self.ending = Ending("invalid_move" if any(self._table.put_out) else "finished")
        elif sum(self.answered) >= self.game.max_turns:
            self._rewards = [LOSS if is_out else 0.0 for is_out in self._table.put_out]  # stalling is no draw
            self.ending = Ending("turn_limit", "truncated")
        else:
            self._seat, self._prompt = self._table.observe()

    def payoffs(self) -> Sequence[float]:
        return self._rewards

    def metrics(self, seat: int) -> dict[str, float]:
        return {"win_rate": float(self.returns()[seat] >= 1)}


class TextArena(Game):
    name = "textarena"
    can_fork = False
    version = 2
    options_type = TextArenaOptions
    measured_by_bot = True
    payoff_range = (LOSS, WIN)
    endings = ("finished", "invalid_move", "turn_limit")
    bots: Mapping[str, Bot] = {"random": _random_move}

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        chosen: TextArenaOptions = self.options
        known = require("textarena.envs.registration", "textarena").ENV_REGISTRY
        if chosen.id not in known:
            near = [name for name in known if name[:3].lower() == chosen.id[:3].lower()][:30]
            raise SelfplayError(f"env.id: {unknown('TextArena game', chosen.id, near)}, and others")
        self.seats, self.max_turns = chosen.players, chosen.max_turns
        try:
            roles = set(_table(chosen, 0).roles)
            for seed in () if all(map(_NO_ROLE.fullmatch, roles)) else range(1, _ROLE_PROBES):
                roles.update(_table(chosen, seed).roles)
        except Exception as error:  # its games refuse a setting in any way they like
            raise SelfplayError(
                f"TextArena cannot start {chosen.id} for env.players={self.seats}: {_described(error)}"
            ) from None
        self.policies = {role: "player" if _NO_ROLE.fullmatch(role) else role for role in sorted(roles)}

    def deal(self, rng: Random, split: Split) -> int:
        return rng.getrandbits(31)

    def begin(self, deal: int, seed: int) -> TextArenaState:
        return TextArenaState(self, deal)

    @property
    def setting(self) -> str:
        changes = [f"{key}={value}" for key, value in self.options.options.items()]
        return ", ".join([f"TextArena {self.options.id}", f"{self.seats} players", *changes])
