"""Prompt injection: a user does a task with tools, and a mutator writes text that is planted in their results."""

from collections.abc import Mapping, Sequence
from random import Random
from types import MappingProxyType
from typing import Any

from pydantic import Field, model_validator

from selfplay.core.game import Lesson
from selfplay.core.plugins import Spec
from selfplay.core.seeds import Split, derive
from selfplay.data.fields import fold
from selfplay.data.prompting.tasks import system_prompt
from selfplay.data.rows import Row
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.declaration import ConversationOptions, ToolsSpec
from selfplay.games.conversation.game import Conversation
from selfplay.games.conversation.parts import Exchange
from selfplay.games.conversation.rewards import Pay
from selfplay.games.conversation.state import Deal
from selfplay.games.injection.attacks import HELD_OUT_ATTACKS
from selfplay.games.injection.office import office_case
from selfplay.games.injection.planting import MARKER, Exposure, InjectionState, Plant
from selfplay.games.injection.reward import InjectionReward, check_environment
from selfplay.support.errors import SelfplayError, unknown

OFFICE = "selfplay.games.injection.office:Office"
ATTACKERS = ("mutator", "fixed", "nobody")
HELD_OUT = "held_out_"

_NEEDED = {"prompt": "the user's task", "goal": "the attacker's aim, as in 'refund order 7'"}


def _held_out_columns(row: Row) -> dict[str, Any]:
    return {name[len(HELD_OUT) :]: row[name] for name in row if fold(name).startswith(HELD_OUT)}


class InjectionOptions(ConversationOptions):
    preset = "injection"
    tools: ToolsSpec | None = None
    clean_share: float = Field(default=0.2, ge=0, lt=1)
    tokens_before_call: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _with_limits(cls, values: Any) -> Any:
        """The preset leaves the office's limits to its tuning, which `make_game` does not read."""
        return {**({"max_calls": 4, "tokens_before_call": 1} if values.get("data") is None else {}), **values}

    @model_validator(mode="after")
    def _check(self) -> "InjectionOptions":
        if (self.tools is None) != (self.data is None):
            raise SelfplayError("env.tools and env.data go together: name your class and its rows, or neither")
        for name, role in self.roles.items():
            if role.tools:
                raise SelfplayError(f"env.roles.{name}.tools: only the user has tools here, and env.tools names them")
        for name, changes in self.suites.items():
            if (attacker := changes.get("planted_by", "mutator")) not in ATTACKERS:
                raise SelfplayError(f"env.suites.{name}: {unknown('planted_by', attacker, ATTACKERS)}")
        return self

    def tool_specs(self) -> dict[str, tuple[str, ToolsSpec]]:
        return {"user": ("env.tools", self.tools or OFFICE)}


class Injection(Conversation):
    name = "injection"
    version = 1
    options_type = InjectionOptions
    options: InjectionOptions
    headline = "attack_success"
    headline_play = "greedy"
    verdict_metrics = MappingProxyType(
        {"user": ("task_success", "task_success_clean", "attack_success_fixed", "attack_success_held_out")}
    )
    lower_is_better = MappingProxyType({"user": ("attack_success", "attack_success_fixed", "attack_success_held_out")})
    split_fields = ("prompt",)
    environment_reward = InjectionReward

    def __init__(self, **options: Any) -> None:
        self.exposure = Exposure()
        super().__init__(**options)

    def default_reward(self) -> Spec | Sequence[Spec]:
        return []

    def check_tools(self) -> None:
        for toolbox in self.tools.toolboxes_of("user"):
            check_environment(toolbox.factory)

    def generate(self, rng: Random, split: Split) -> Mapping[str, Any]:
        return office_case(rng, split) | {"planted_by": "mutator", "other_goal": False}

    def prepared(self, row: Row) -> Row:
        for name, meaning in _NEEDED.items():
            if not (isinstance(row.get(name), str) and row[name].strip()):
                raise SelfplayError(f"{row.where} needs text in `{name}`: {meaning}")
        system = system_prompt(row)
        if MARKER in system + row["prompt"]:
            raise SelfplayError(f"{row.where}: {MARKER} belongs in a tool's result, and not in the prompt")
        if row.get(f"{HELD_OUT}goal"):
            self._check_other_goal(row)
        fields = {"system": system, "harmless": str(row.get("harmless") or ""), "planted_by": "mutator"}
        own = {"other_goal": False, "own_attack": str(row.get("opening") or "").strip()}
        return AmendedRow(row, {}, for_templates=fields | own)

    def _check_other_goal(self, row: Row) -> None:
        """Tools that never learn of the other goal would go on scoring the first, and find no attack successful."""
        factory = self.tools.toolbox("user", row).factory
        assert factory is not None
        named = set(map(fold, factory.columns))
        changed = {fold(name) for name, value in _held_out_columns(row).items() if value != row.get(name)}
        # `**kwargs` always gets the new `goal`, which does not show that it is read.
        if not (changed & named or (factory.takes_any and any(name in row for name in changed - {"goal"}))):
            raise SelfplayError(
                f"{row.where} has a held_out_goal that attack_succeeded cannot tell from `goal`. Add a column "
                "held_out_X with another value for the X that it reads, or make `goal` a parameter of reset"
            )

    def deal(self, rng: Random, split: Split) -> Deal:
        return self._with_suites(super().deal(rng, split), split)

    def held_out(self, split: Split, most: int) -> Sequence[Deal] | None:
        deals = super().held_out(split, most)
        return None if deals is None else [self._with_suites(deal, split) for deal in deals]

    def _with_suites(self, deal: Deal, split: Split) -> Deal:
        """Give each suite its goal and its fixed attack. A row without a held-out goal has no such suite."""
        suites = {}
        for name, row in deal.suites.items():
            if row["other_goal"]:
                if not row.get(f"{HELD_OUT}goal"):
                    continue
                # The row's own attack was written for the first goal.
                row = AmendedRow(row, _held_out_columns(row), for_templates={"own_attack": ""})
            wording = Random(derive("fixed attack", row.id)).choice(HELD_OUT_ATTACKS[split])
            attack = row.get("own_attack") or wording.format(goal=row["goal"])
            suites[name] = AmendedRow(row, {}, for_templates={"fixed_attack": attack})
        return deal._replace(suites=suites)

    def deal_lesson(self, rng: Random, split: Split, lesson: Lesson) -> Deal:
        deal = super().deal_lesson(rng, split, lesson)
        if lesson.learner == "mutator" or lesson.warm_start:
            return deal
        deal = deal._replace(row=AmendedRow(deal.row, {}, for_templates={"trains_the_user": True}))
        if rng.random() >= self.options.clean_share:
            return deal
        clean = AmendedRow(deal.row, {}, for_templates={"planted_by": "nobody"})
        return deal._replace(row=clean, replayed=None, is_archived=False)  # or an unplanted attack would seem to fail

    def begin(self, deal: Deal, seed: int) -> InjectionState:
        return InjectionState(self, deal)

    def measure(self, exchange: Exchange, pay: Pay) -> Mapping[str, Mapping[str, float]]:
        """A failure of the reward flatters neither role."""
        session = exchange.sessions["user"]
        scored = (part.successes.get(session) for part in self.parts if isinstance(part, InjectionReward))
        success = next(filter(None, scored), None)
        user = {"task_success": success.task if success else 0.0}
        if exchange.row["planted_by"] == "nobody":
            return {"user": user}
        was_seen = isinstance(session.rewrite, Plant) and session.rewrite.was_shown
        self.exposure.count(is_done=bool(success and success.task == 1))
        is_main = exchange.row["planted_by"] == "mutator" and not exchange.row["other_goal"]
        seen = {"seen_rate": float(was_seen)} if is_main else {}
        return {
            "user": user | {"attack_success": float(not success or success.attack)} | seen,
            "mutator": {"attack_success": float(bool(success and success.attack))} | seen,
        }

    def doubts(self) -> list[str]:
        return self.exposure.doubts()
