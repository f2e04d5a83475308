"""Avalon as a `Game`: its options and the deal."""

from collections.abc import Mapping
from random import Random
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from selfplay.core.bots import Bot
from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.core.seeds import Split
from selfplay.games.avalon import brief, compact, transcript
from selfplay.games.avalon.bots import BOTS
from selfplay.games.avalon.deduction import bayes, logic
from selfplay.games.avalon.rules import (
    ENDINGS,
    EVIL_ASSASSINATION,
    EVIL_COUNT,
    EVIL_ROLES,
    MAX_PROPOSALS,
    TEAM_SIZES,
    Rules,
    cast_for,
)
from selfplay.games.avalon.state import AvalonState, Deal
from selfplay.games.avalon.table_talk import TalkingState


class AvalonOptions(Options):
    players: int = Field(default=5, ge=5, le=10)
    roles: tuple[Literal["percival", "morgana", "mordred", "oberon"], ...] = ()
    fifth_vote: Literal["forced", "printed"] = "forced"
    merlin_sees_oberon: bool = True
    view: Literal["brief", "transcript", "compact"] = "brief"
    talk: bool = False
    backers: bool = True
    assassination: Literal["chosen", "uniform", "anyone"] = "chosen"
    assassin: Literal["assassin", "morgana", "mordred", "oberon", "minion"] = "assassin"
    merlin: bool = True

    @property
    def shooter(self) -> str | None:
        return self.assassin if self.merlin else None

    @model_validator(mode="before")
    @classmethod
    def _backers_by_view(cls, values: Any) -> Any:
        """Other views show every ballot anyway, and a brief with talk marks the accused instead."""
        return {"backers": values.get("view", "brief") == "brief" and not values.get("talk"), **values}

    @model_validator(mode="after")
    def _roles_fit(self) -> Self:
        if len(set(self.roles)) < len(self.roles):
            raise ValueError(f"roles lists a role twice: {', '.join(self.roles)}")
        if self.backers and self.view != "brief":
            raise ValueError(f"backers adds a fact to the brief; the {self.view} view already shows every ballot")
        if self.talk and self.view == "compact":
            raise ValueError("the compact view has no room for talk; use view=transcript")
        evil = [role for role in self.roles if role in EVIL_ROLES and role != self.shooter]
        if len(evil) > (room := EVIL_COUNT[self.players] - self.merlin):
            shooter = ("the " if self.assassin in ("assassin", "minion") else "") + self.assassin.title()
            beside = f"beside {shooter}" if self.merlin else "Evil"
            raise ValueError(f"roles has {', '.join(evil)}, but {self.players} players seat {room} {beside}")
        return self

    @model_validator(mode="after")
    def _merlin_is_not_missed(self) -> Self:
        if not self.merlin and "percival" in self.roles:
            raise ValueError("roles has percival, who looks for Merlin, but merlin=false")
        if not self.merlin and (self.assassin, self.assassination) != ("assassin", "chosen"):
            raise ValueError("with merlin=false there is no shot, so leave assassin and assassination unset")
        return self


class Avalon(Game):
    name = "avalon"
    options_type = AvalonOptions
    payoff_range = (-1.0, 1.0)
    endings: tuple[str, ...] = ENDINGS
    headline = "win_rate"
    headline_play = "greedy"
    bots: Mapping[str, Bot] = {**BOTS, "logic": logic, "bayes": bayes}
    reference_bot = "naive"
    measured_by_bot = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        chosen: AvalonOptions = self.options
        cast, forced = cast_for(chosen.players, chosen.roles, chosen.shooter), chosen.fifth_vote == "forced"
        shown = (chosen.merlin_sees_oberon, chosen.backers, chosen.talk, chosen.shooter, chosen.view == "compact")
        self.rules = Rules(cast, forced, *shown)
        self.rules_in_short = transcript.rules_text(self.rules, name_seats=False)
        self.endings = tuple(ending for ending in ENDINGS if chosen.merlin or ending != EVIL_ASSASSINATION)
        self.brief = chosen.view == "brief"
        self.render = {"brief": brief.render, "transcript": transcript.render, "compact": compact.render}[chosen.view]
        self.seats = chosen.players
        self.policies = {role: "evil" if role in EVIL_ROLES else "good" for role in cast}
        self.max_turns = sum(MAX_PROPOSALS * (size + 1) + 1 for size in TEAM_SIZES[self.seats]) + 1
        if chosen.talk:
            self.max_turns += (MAX_PROPOSALS * len(TEAM_SIZES[self.seats]) + 2) * self.seats
            self.reference_bot = "talker"
            self.version = 2  # type: ignore[misc]  # the game without talk is still at version 1

    def deal(self, rng: Random, split: Split) -> Deal:
        return Deal(tuple(rng.sample(self.rules.cast, self.seats)), rng.randrange(self.seats))

    def begin(self, deal: Deal, seed: int) -> AvalonState:
        return (TalkingState if self.rules.talk else AvalonState)(self, deal, seed)

    @property
    def setting(self) -> str:
        chosen: AvalonOptions = self.options
        parts = [
            f"avalon, {chosen.players} players",
            *chosen.roles,
            f"{chosen.assassin} shoots" if chosen.assassin != "assassin" else "",
            "" if chosen.merlin else "no Merlin",
            "fifth team forced" if self.rules.fifth_team_forced else "printed fifth-vote rule",
            f"{chosen.view} view" + (" with backers" if chosen.backers else ""),
            "talk" if chosen.talk else "",
        ]
        if {"oberon", "merlin"} <= set(self.rules.cast) and not chosen.merlin_sees_oberon:
            parts.append("Oberon hidden from Merlin")
        if chosen.assassination != "chosen":
            parts.append("uniform assassination" + (" of anyone" if chosen.assassination == "anyone" else ""))
        return ", ".join(filter(None, parts))
