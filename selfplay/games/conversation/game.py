"""The engine that plays an exchange which YAML declares, over rows of data, and pays it with a user's reward."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from random import Random
from typing import Any, ClassVar

from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.game import UNREADABLE_PENALTY, Ending, Game, Lesson, Outcome, State
from selfplay.core.plugins import Plugin, Spec
from selfplay.core.seeds import Split
from selfplay.data.rows import SPLITS, Dataset, Row, load_rows
from selfplay.data.tasks import unshown_fields
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.declaration import MAX_TURNS, ConversationOptions, Role
from selfplay.games.conversation.graders import GRADERS
from selfplay.games.conversation.parts import Exchange, Function
from selfplay.games.conversation.rewards import MAX_REWARD, Reward, build_parts
from selfplay.games.conversation.script import Step, script_bot, usable_examples
from selfplay.games.conversation.state import Branch, ConversationState, Deal
from selfplay.games.conversation.templates import Template
from selfplay.games.conversation.variety import repetition, shared_out

ROWS_CHECKED, ROWS_REHEARSED = 100_000, 100

log = logging.getLogger(__name__)


class Conversation(Game):
    """A preset adds its own cases, default reward and metrics, by overriding the methods that come first here."""

    name = "conversation"
    options_type = ConversationOptions
    options: ConversationOptions
    reference_bot = "script"
    rewards: ClassVar[Mapping[str, Any]] = GRADERS
    """`env.reward` can name these, besides `judge` and `logprob`."""

    def generate(self, rng: Random, split: Split) -> Mapping[str, Any]:
        """Make up a row, for when `env.data` is not given."""
        raise SelfplayError("env.data must name the rows: a file, a folder, hf:ID or file.py:function")

    def prepared(self, row: Row) -> Row:
        """Return a row of the user's data with the fields that the preset's templates name."""
        return row

    def default_reward(self) -> Spec | Sequence[Spec]:
        raise SelfplayError("env.reward must name a reward, as in env.reward=pay.py:score")

    def measure(self, exchange: Exchange, paid: Mapping[str, float]) -> Mapping[str, Mapping[str, float]]:
        """Return the preset's own metrics for each role."""
        return {}

    def __init__(self, **options: Any) -> None:
        reweighted = options.pop("weights", {})  # their names are known only once the parts are built
        super().__init__(**options)
        settings = self.options
        self.data: Dataset | None = None
        if settings.data is not None:
            self.data = load_rows(settings.data, encoding=settings.encoding, options=settings.data_options)
        spoken = self._declared_steps()
        roles = {name: role for name, role in settings.roles.items() if any(step.role == name for step in spoken)}
        self.learners = {name: role for name, role in roles.items() if role.player is None}
        if not self.learners:
            raise SelfplayError("env.roles and env.turns must declare a role that speaks and learns")
        reward = self.default_reward() if settings.reward is None else settings.reward
        self.parts = build_parts(reward, self.rewards, roles, settings)
        self.plugins.update(
            {f"reward {part.label}": part.function for part in self.parts if isinstance(part, Function)}
        )
        self.plugins["training"] = self._training = Plugin()
        self._weigh(reweighted)
        self._reward = Reward(self.parts, self.learners, self.weights, settings.max_failures)
        self._seat(roles, spoken)
        self.bots = {"script": script_bot}
        self._rehearse()
        self.untaught = self._without_examples()

    def _declared_steps(self) -> list[Step]:
        roles, steps = self.options.roles, {}
        turns = list(islice(self.options.unrolled(), MAX_TURNS + 1))
        if len(turns) > MAX_TURNS:
            raise SelfplayError(f"env.turns: an exchange may have at most {MAX_TURNS} turns")
        for key, turn in dict(turns).items():
            if turn.role not in roles:
                raise SelfplayError(f"{key}: {unknown('role', turn.role, roles)}")
            steps[key] = Step(turn, key, Template(roles[turn.role].system, f"env.roles.{turn.role}.system"))
        return [steps[key] for key, _ in turns]

    def _weigh(self, reweighted: Mapping[str, float]) -> None:
        self.weights = {part.label: part.weight for part in self.parts}
        self.ablation = self.ablation.read({**self.ablation.model_dump(), "weights": reweighted}, "env")
        self.ablation.check("weights", self.weights)
        self.weights = {**self.weights, **self.ablation.weights}
        self.reward_components = tuple(f"reward_{label}" for label in self.weights)
        self.bounded = all(part.bounded for part in self.parts)
        low, high = (sum(side(weight, 0.0) for weight in self.weights.values()) for side in (min, max))
        if low == high:
            raise SelfplayError("env.reward: every part has the weight 0")
        self.payoff_range = low, high

    def _seat(self, roles: Mapping[str, Role], spoken: Sequence[Step]) -> None:
        self.officials = {name: role.player for name, role in roles.items() if role.player is not None}
        for part in self.parts:
            for name in part.officials.keys() & self.learners.keys():
                raise SelfplayError(f"{part.key}: '{name}' is a role that learns; give the part another `label`")
            self.officials = {**part.officials, **self.officials}
        self.cast = (*self.learners, *self.officials)
        self.policies = {role: role for role in self.cast}
        self.variety = {name: role.variety for name, role in self.learners.items() if role.variety}
        self.steps = [*spoken, *(step for part in self.parts for step in part.steps)]
        self.max_turns = len(self.steps)
        speakers = [step.role for step in spoken if step.role in self.learners]
        answerer = next((role for role in speakers if role != speakers[0]), speakers[0])
        self.fork = [step.role for step in spoken].index(answerer)
        """Attempts part ways at this step, where the second learner first speaks."""
        self.openers = {step.role for step in spoken[: self.fork]}
        self.seats = len(self.cast) * max(self.options.attempts, 1 + len(self.options.suites))

    def _rehearse(self) -> None:
        """Find a bad row, a missing field or a broken template before a model loads. No reward is called."""
        templates = [template for step in self.steps for template in step.templates]
        templates += [part.when for part in self.parts if part.when]
        if self.data and type(self).prepared is Conversation.prepared:  # a preset shows the whole task itself
            named = [name for template in templates for name in template.fields]
            if unshown := unshown_fields(self.data.fields, named):
                log.warning("warning: no template shows %s, which may be part of the task", ", ".join(unshown))
        for number, row in enumerate(self._rows_to_check()):
            for template in templates if number == 0 else ():
                template.check(list(row), [*self.options.roles, *self.cast])
            for part in self.parts:
                part.check(row)
            if number < ROWS_REHEARSED:
                state = self.begin(self._exam(row), 0)
                while not state.done:
                    state.apply({decision.seat: script_bot(decision, number) for decision in state.decisions()})

    def _without_examples(self) -> frozenset[str]:
        row = next(self._rows_to_check())
        taught = {step.role for step in self.steps if usable_examples(step.examples, row)}
        return frozenset(name for name, role in self.learners.items() if name not in taught or not role.warm_start)

    def _rows_to_check(self) -> Iterator[Row]:
        if self.data is None or self.data.rows("train") is None:
            return (self.draw(Random(seed), "train") for seed in range(4))
        rows = chain.from_iterable(self.data.rows(split) or () for split in reversed(SPLITS))
        return map(self.prepared, islice(rows, ROWS_CHECKED))

    def draw(self, rng: Random, split: Split) -> Row:
        if self.data is None:
            return Row(self.generate(rng, split), f"a generated {self.name} case")
        return self.prepared(self.data.draw(rng, split))

    def _exam(self, row: Row) -> Deal:
        suites = self.options.suites.items()
        changed = {name: new for name, new in suites if any(row.get(key) != value for key, value in new.items())}
        return Deal(row, 1, {name: AmendedRow(row, changes) for name, changes in changed.items()})

    def deal(self, rng: Random, split: Split) -> Deal:
        row = self.draw(rng, split)
        return Deal(row, self.options.attempts) if split == "train" else self._exam(row)

    def deal_lesson(self, rng: Random, split: Split, lesson: Lesson) -> Deal:
        return Deal(self.draw(rng, split), 1 if lesson.warm_start else self.options.attempts)

    def deal_for(self, rng: Random, split: Split, policy: str) -> Deal:
        return Deal(self.draw(rng, split))

    def held_out(self, split: Split, most: int) -> Sequence[Deal] | None:
        return [self._exam(self.prepared(row)) for row in self.data.held_out(split, most)] if self.data else None

    def begin(self, deal: Deal, seed: int) -> ConversationState:
        return ConversationState(self, deal)

    def score_wave(self, states: Sequence[State]) -> None:
        waiting = [state for state in states if isinstance(state, ConversationState) and not state.scored]
        for state in waiting:
            state.scored = True
        waiting = [state for state in waiting if state.ending and state.ending.counts]
        branches: list[tuple[ConversationState, Branch]] = [(s, branch) for s in waiting for branch in s.branches]
        exchanges = [Exchange(b.row, state.replies(b), b.transcript, self.training_steps) for state, b in branches]
        failures: dict[ConversationState, str] = {}
        for (state, branch), exchange, pay in zip(branches, exchanges, self._reward.pay(exchanges), strict=True):
            if pay.failures:
                failures.setdefault(state, pay.failures[0])
                state.ending = Ending("reward_failed", "discarded")
                continue
            branch.paid, measured = pay.paid, self.measure(exchange, pay.paid)
            branch.measured = {role: {**values, **measured.get(role, {})} for role, values in pay.measured.items()}
        for state in waiting:
            self._reward.record(failures.get(state, ""))
        for role in self.variety:
            openings = {state: text for state in waiting if (text := state.openings().get(role))}
            for state, share in zip(openings, repetition(list(openings.values())), strict=True):
                state.repetition |= {role: share} if len(openings) > 1 else {}

    def settle(self, outcomes: Sequence[Outcome]) -> list[list[float]]:
        """Share pay out among replies that repeat each other, and keep an unreadable reply below every other."""
        self._training.state["steps"] = self.training_steps + 1
        returns = [list(outcome.returns) for outcome in outcomes]
        for place, role in enumerate(self.cast):
            seats = [[seat for seat in o.details["seats"] if seat % len(self.cast) == place] for o in outcomes]
            openings = {i: text for i, o in enumerate(outcomes) if (text := o.details["openings"].get(role))}
            for index, share in zip(openings, repetition(list(openings.values())), strict=True):
                for seat in seats[index]:
                    returns[index][seat] = shared_out(returns[index][seat], share, self.variety[role])
            played = [(i, seat, seat in o.details["unreadable"]) for i, o in enumerate(outcomes) for seat in seats[i]]
            least = min((returns[index][seat] for index, seat, unreadable in played if not unreadable), default=None)
            for index, seat, unreadable in played:
                if unreadable and least is not None and returns[index][seat] >= least:
                    returns[index][seat] = least - UNREADABLE_PENALTY
        return returns

    @property
    def training_steps(self) -> int:
        return self._training.state.get("steps", 0)

    @property
    def return_range(self) -> tuple[float, float]:
        reach = MAX_REWARD * sum(map(abs, self.weights.values()))
        return super().return_range if self.bounded else (-reach, reach)

    @cached_property
    def setting(self) -> str:
        return f"{self.name}, {self.data.description if self.data else 'generated cases'}"
