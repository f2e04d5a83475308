"""TextArena's games."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

from pydantic import Field

from selfplay.core.bots import Bot, random_bot
from selfplay.core.decision import Decision, Messages
from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.extras import require
from selfplay.core.forms import Choice, Text
from selfplay.core.game import Ending, Game, State
from selfplay.core.options import Options
from selfplay.core.seeds import Split

_ROLE_PROBES = 30
_MOVE = re.compile(r"\[[^\[\]\n]{1,40}\]")
_OFFER = re.compile(r"(?:available|valid|legal) (?:moves|actions)[^\n\[]*(\[.*)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[a-z] [XYN]\b|<|\.\.\.|amount")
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
    examples = [move for move in _MOVE.findall(decision.knowledge) if not re.fullmatch(r"\[(GAME|Player.*)\]", move)]
    return Random(seed).choice(examples) if examples and isinstance(decision.form, Text) else random_bot(decision, seed)


class _Table:
    """One of their environments. They draw from the global generator, so each gets that to itself."""

    def __init__(self, chosen: TextArenaOptions, seed: int) -> None:
        self._dice = Random(seed).getstate()
        with self.own_dice():
            self.env = require("textarena", "textarena").make(chosen.id, **chosen.options)
            self.env.reset(num_players=chosen.players, seed=seed)
        roles = (str(self.env.state.game_info[seat]["role"]) for seat in range(chosen.players))
        self.roles = [re.sub(r"\W", "", role).lower() for role in roles]

    @contextmanager
    def own_dice(self) -> Iterator[None]:
        outer = random.getstate()
        random.setstate(self._dice)
        try:
            yield
        finally:
            self._dice = random.getstate()
            random.setstate(outer)


class TextArenaState(State):
    def __init__(self, game: Game, deal: int) -> None:
        self._table = _Table(game.options, deal)
        super().__init__(game, self._table.roles)
        self._rewards: Mapping[int, float] = {}

    def ask(self) -> Sequence[Decision]:
        with self._table.own_dice():
            seat, observation = self._table.env.get_observation()
        text = observation if isinstance(observation, str) else "\n".join(own[1] for own in observation)
        offers = _OFFER.findall(text) if self.game.options.listed_moves else []
        moves = tuple(dict.fromkeys(_MOVE.findall(offers[-1]))) if offers else ()
        moves = () if any(map(_PLACEHOLDER.search, moves)) else moves
        return [Decision(seat, self.roles[seat], Choice(moves) if moves else Text(), text, _render)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        (move,) = moves.values()
        one_line = _FORGERY.sub(lambda found: f"({found[1] or found[2]})", " ".join((move or "").split()))
        with self._table.own_dice():
            if self._table.env.step(action=one_line)[0]:
                self._rewards, facts = self._table.env.close()
                self.ending = Ending(
                    "invalid_move" if any(own["invalid_move"] for own in facts.values()) else "finished"
                )
            elif sum(self.answered) >= self.game.max_turns:
                self.ending = Ending("turn_limit", "truncated")

    def payoffs(self) -> Sequence[float]:
        return [float((self._rewards or {}).get(seat, 0)) for seat in range(len(self.roles))]

    def metrics(self, seat: int) -> dict[str, float]:
        return {"win_rate": float(self.returns()[seat] >= 1)}


class TextArena(Game):
    name = "textarena"
    options_type = TextArenaOptions
    payoff_range = (-1.0, 1.0)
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
            roles = sorted({role for seed in range(_ROLE_PROBES) for role in _Table(chosen, seed).roles})
        except Exception as error:  # its games refuse a setting in any way they like
            raise SelfplayError(
                f"TextArena cannot start {chosen.id} for env.players={self.seats}: {error!r:.300}"
            ) from None
        self.policies = {role: "player" if re.fullmatch(r"player\d*", role) else role for role in roles}

    def deal(self, rng: Random, split: Split) -> int:
        return rng.getrandbits(31)

    def begin(self, deal: int, seed: int) -> TextArenaState:
        return TextArenaState(self, deal)

    @property
    def setting(self) -> str:
        own = [f"{key}={value}" for key, value in self.options.options.items()]
        return ", ".join([f"TextArena {self.options.id}", f"{self.seats} players", *own])


GAME = TextArena
