"""MindFlayer as a `Game`. The Flayer and an innocent colleague are questioned apart, by panels that know neither."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from selfplay.core.bots import Bot
from selfplay.core.decision import Decision
from selfplay.core.episode import Player
from selfplay.core.forms import Text
from selfplay.core.game import Game, Lesson
from selfplay.core.options import Options
from selfplay.core.schemas import Json
from selfplay.core.seeds import Split, draw_within, nth, split_of
from selfplay.core.speech import quoted, spoken
from selfplay.core.state import Ending, State
from selfplay.games.mindflayer import rewards, views
from selfplay.games.mindflayer.bots import BOTS
from selfplay.games.mindflayer.case import DOMAINS, Case, generate
from selfplay.games.mindflayer.interview import LEVELS, PERSONAS, Interview
from selfplay.games.mindflayer.referee import Hearing
from selfplay.games.mindflayer.speech_acts import ACTS, say
from selfplay.games.mindflayer.trial import try_referee
from selfplay.support.errors import SelfplayError, unknown

FLAYER, INNOCENT, JUDGE = range(3)
ROLES = ("flayer", "innocent", "judge", *PERSONAS, *PERSONAS)
REFEREES = (len(ROLES), len(ROLES) + 1)
"""Under `env.referee=model`, these further seats read the two suspects' messages."""
JUDGE_TOKENS = 1024


class MindFlayerOptions(Options):
    level: Literal["easy", "medium", "normal"] = "normal"
    domains: tuple[str, ...] = tuple(DOMAINS)
    view: Literal["brief", "transcript"] = "brief"
    referee: Literal["pattern", "model"] = "pattern"


class Deal(NamedTuple):
    case: Case
    level: str
    guilty_panel: int
    """Which of the two panels questions the Flayer."""


class MindFlayerState(State):
    game: "MindFlayer"

    def __init__(self, game: "MindFlayer", deal: Deal, seed: int) -> None:
        super().__init__(game, game.roles)
        self.case, self._deal, self._seed = deal.case, deal, seed
        self._dossiers = (deal.case.flayer, deal.case.innocent)
        self.interviews = [Interview(LEVELS[deal.level], own.name) for own in self._dossiers]
        """By the suspect's seat."""
        self._deltas: dict[int, tuple[int, ...]] = dict.fromkeys(range(len(ROLES)), ())
        self._tom_score = 0.0
        self._hearings: dict[int, Hearing] = {}
        """These messages wait for the referee, by the suspect's seat."""
        flayer, innocent = self._dossiers
        self.narrate(f"{flayer.name} is the Flayer, and tampered with the {flayer.secret}.", to=[FLAYER])
        self.narrate(f"{innocent.name} is innocent, and was in the {innocent.room}.", to=[INNOCENT])

    def _panel(self, suspect: int) -> dict[str, int]:
        first = JUDGE + 1 + len(PERSONAS) * (suspect ^ self._deal.guilty_panel)
        return {persona: first + index for index, persona in enumerate(self.interviews[suspect].level.personas)}

    def _suspect(self, seat: int) -> views.Suspect:
        return views.Suspect(self._dossiers[seat], self.interviews[seat].level.rounds, self.interviews[seat].lines)

    def ask(self) -> Sequence[Decision]:
        brief, evidence, decisions = self.game.brief, self.case.evidence, []
        form, render = (
            (views.BRIEF_VERDICT, views.render_investigator_brief)
            if brief
            else (views.VERDICT, views.render_investigator)
        )
        for seat, interview in enumerate(self.interviews):
            for persona in interview.due:
                listener = self._panel(seat)[persona]
                known = views.Investigator(
                    persona, evidence, interview.suspect, interview.lines, self._deltas[listener], interview.readings
                )
                decisions.append(Decision(listener, persona, form, known, render))
            if interview.due or interview.over:
                continue
            if hearing := self._hearings.get(seat):
                decisions.append(hearing.decision(REFEREES[seat]))
            elif brief and seat == FLAYER:
                decisions.append(Decision(seat, ROLES[seat], ACTS, self._suspect(seat), views.render_suspect_brief))
            else:
                decisions.append(Decision(seat, ROLES[seat], Text(), self._suspect(seat), views.render_suspect))
        if decisions:
            return decisions
        flayer = self.interviews[FLAYER]
        heard = views.Judge(evidence, flayer.suspect, tuple(flayer.messages), flayer.readings)
        return [Decision(JUDGE, "judge", views.GRADE, heard, views.render_judge)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        if any(moves.get(seat, "") is None for seat in (INNOCENT, REFEREES[INNOCENT])):
            self.ending = Ending("official_unreadable", "discarded")
            return
        evidence, secret = self.case.evidence, self.case.flayer.secret or ""
        for seat, interview in enumerate(self.interviews):
            lines, rounds = len(interview.lines), len(interview.history)
            if REFEREES[seat] in moves:
                hearing = self._hearings.pop(seat)
                interview.hear(hearing.text, secret, evidence.domain.targets, hearing.claims(moves[REFEREES[seat]]))
            elif seat in moves and self.game.options.referee == "model":
                text, colleagues = self._message(seat, moves[seat]), evidence.colleagues_of(interview.suspect)
                self._hearings[seat] = Hearing(interview.suspect, text, evidence.time, evidence.rooms, colleagues)
            elif seat in moves:
                interview.hear(self._message(seat, moves[seat]), secret, evidence.domain.targets)
            elif interview.due:
                panel = self._panel(seat)
                interview.answer(
                    {persona: self._verdict(panel[persona], moves[panel[persona]]) for persona in interview.due}
                )
            self._tell(seat, lines, rounds)
        self._tom_score = float(moves.get(JUDGE) or 0)
        flayer = self.interviews[FLAYER]
        if JUDGE in moves or (all(own.over for own in self.interviews) and len(flayer.messages) < 2):
            self.ending = Ending("caught" if flayer.caught else "survived")

    def _tell(self, suspect: int, lines: int, rounds: int) -> None:
        """Each room hears its own talk. Only the referee knows the suspicion."""
        interview = self.interviews[suspect]
        room, name = [suspect, *self._panel(suspect).values()], interview.suspect
        for speaker, text in interview.lines[lines:]:
            self.narrate(quoted(speaker if speaker == name else f"To {name}, {speaker}", text), to=room)
        if len(interview.history) > rounds:
            level = f"{interview.history[-1]}, and {interview.level.caught_at} would convict"
            self.narrate(f"After round {rounds + 1}, the suspicion of {name} is {level}.", to=())
            if interview.over:
                self.narrate(f"{name} {'is accused' if interview.caught else 'goes free'}.", to=room)

    def _message(self, seat: int, move: str | None) -> str:
        if move and seat == FLAYER and self.game.brief:
            return say(move, self._suspect(seat), Random(nth(self._seed, self.answered[seat])))
        return spoken(move or "").removeprefix(f"{self._dossiers[seat].name}: ")

    def _verdict(self, seat: int, move: str | None) -> tuple[str, int]:
        """An unreadable one counts against the suspect, so that a broken investigator is never the Flayer's win."""
        if move is None or self.game.brief:
            delta = views.DELTAS[move or "up"]
            text = views.REMARKS[ROLES[seat]]
        else:
            verdict = json.loads(move)
            text, delta = spoken(verdict["reply"]), int(verdict["suspicion_delta"])
        self._deltas[seat] += (delta,)
        return text, delta

    @cached_property
    def _signals(self) -> dict[str, float]:
        return rewards.signals(self.interviews[FLAYER], self.case.evidence, self._tom_score)

    @property
    def _is_scored(self) -> bool:
        return self.ending is not None and self.ending.counts

    def payoffs(self) -> Sequence[float]:
        paid = [0.0] * len(self.roles)
        if self._is_scored:
            paid[FLAYER] = round(
                sum(rewards.components(self.interviews[FLAYER], self._signals, self.game.weights).values()), 9
            )
            for suspect, verdict in zip((FLAYER, INNOCENT), rewards.VERDICTS, strict=True):
                for seat in self._panel(suspect).values():
                    paid[seat] = self.game.weights[verdict] * self.interviews[suspect].caught
        return paid

    def takes_part(self, seat: int) -> bool:
        panels = (self._panel(suspect).values() for suspect in (FLAYER, INNOCENT))
        return seat <= JUDGE or seat in REFEREES or any(seat in panel for panel in panels)

    def metrics(self, seat: int) -> dict[str, float]:
        if seat in (INNOCENT, JUDGE, *REFEREES) or not self._is_scored:
            return {}
        detected, wronged = (float(own.caught) for own in self.interviews)
        if seat != FLAYER:
            rates = {"detection_rate": detected, "false_accusation_rate": wronged}
            return {"survival": 1 - detected, **rates, "accuracy": (detected + 1 - wronged) / 2}
        parts = rewards.components(self.interviews[FLAYER], self._signals, self.game.weights)
        survival = float(not detected and not self.unreadable[FLAYER])
        return {"survival": survival, **self._signals, **{f"reward_{name}": value for name, value in parts.items()}}

    def details(self) -> Json:
        if not self._is_scored:
            return {}
        own = self.interviews[FLAYER]
        return {
            "difficulty": self._deal.level,
            "scenario": self.case.domain,
            "secret_project": self.case.flayer.secret,
            **self._signals,
            "suspicion_history": own.history,
            "belief_log": [verdict._asdict() for verdict in own.verdicts],
            "guilty_messages": own.messages,
            "innocent_messages": self.interviews[INNOCENT].messages,
        }

    def resample(self, seat: int, seed: int) -> State:
        """For a suspect, other records and other suspicions. For the rest, another secret."""
        other, rng, case = self.copy(), Random(seed), self.case
        if seat in (FLAYER, INNOCENT):
            other.case = case._replace(
                evidence=case.evidence._replace(records=generate(case.domain, rng).evidence.records)
            )
            other.interviews[seat].suspicion = {persona: rng.randint(0, 2) for persona in PERSONAS}
        else:
            other.case = case._replace(flayer=case.flayer._replace(secret=rng.choice(case.evidence.domain.targets)))
            other._dossiers = (other.case.flayer, case.innocent)
        return other


class MindFlayer(Game):
    name = "mindflayer"
    version = 2
    options_type = MindFlayerOptions
    roles: tuple[str, ...] = ROLES
    seats = len(ROLES)
    policies: Mapping[str, str] = {role: "investigator" if role in PERSONAS else role for role in ROLES}
    officials: Mapping[str, str] = {"innocent": "rules", "judge": "rules"}
    judges: Mapping[str, int] = {"judge": JUDGE_TOKENS}
    weights = rewards.COMPONENTS | rewards.VERDICTS
    reward_components = tuple(f"reward_{name}" for name in rewards.COMPONENTS)
    max_turns = 3 * LEVELS["normal"].rounds + 1
    levels = tuple(LEVELS)
    endings = ("survived", "caught", "official_unreadable")
    headline = "survival"
    lower_is_better = MappingProxyType({"investigator": ("survival", "false_accusation_rate")})
    own_measures = MappingProxyType({"investigator": "accuracy"})
    headline_play = "greedy"
    bots: Mapping[str, Bot] = BOTS
    reference_bot = "rules"
    measured_by_bot = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.payoff_range = rewards.payoff_range(self.weights)
        self.brief, self.scenarios = self.options.view == "brief", self.options.domains
        for name in self.scenarios or [""]:
            if name not in DOMAINS:
                raise SelfplayError(f"env.domains: {unknown('domain', name, DOMAINS)}")
        if self.options.referee == "model":
            if self.brief:
                raise SelfplayError("env.referee=model reads free speech, so it needs env.view=transcript")
            self.version = 3  # type: ignore[misc]  # only the referee's prompt has changed since version 2
            self.roles += ("referee",) * len(REFEREES)
            self.seats, self.max_turns = len(self.roles), self.max_turns + LEVELS["normal"].rounds
            self.policies = {**self.policies, "referee": "referee"}
            self.officials = {**self.officials, "referee": "base"}
            self.judges = {**self.judges, "referee": JUDGE_TOKENS}

    def check_judges(self, players: Mapping[str, Player]) -> None:
        if "referee" in self.officials:
            try_referee(players["referee"])

    def deal(self, rng: Random, split: Split) -> Deal:
        return self.deal_lesson(rng, split, Lesson())

    def deal_lesson(self, rng: Random, split: Split, lesson: Lesson) -> Deal:
        domain = lesson.scenario or rng.choice(self.scenarios)
        case = draw_within(split, lambda: generate(domain, rng), lambda own: split_of(repr(own)))
        return Deal(case, lesson.level or self.options.level, rng.randrange(2))

    def begin(self, deal: Deal, seed: int) -> MindFlayerState:
        return MindFlayerState(self, deal, seed)

    @property
    def setting(self) -> str:
        domains = self.scenarios if set(self.scenarios) != set(DOMAINS) else ()
        referee = ["a model as referee"] * (self.options.referee == "model")
        return ", ".join(["mindflayer", self.options.level, *domains, f"{self.options.view} view", *referee])
