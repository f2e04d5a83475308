"""RecallTrace as a `Game`: the adversary moves once, and then the investigator searches."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from random import Random
from types import MappingProxyType
from typing import Any, Literal

from pydantic import Field

from selfplay.core.bots import Bot
from selfplay.core.decision import Decision
from selfplay.core.forms import Schema
from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.core.schemas import Json
from selfplay.core.seeds import Split, derive, uniform
from selfplay.core.state import Ending, State
from selfplay.games.recalltrace import brief, scoring, transcript
from selfplay.games.recalltrace.bots import BOTS
from selfplay.games.recalltrace.casebook import Action, Casebook, act, open_case
from selfplay.games.recalltrace.interventions import FIXED_TASKS, KINDS, Intervention, gone_cold, intervene
from selfplay.games.recalltrace.network import REGIONS, SPARE_LOTS, Network, generate
from selfplay.games.recalltrace.tabular import TABULAR

FINALIZED, OUT_OF_STEPS = Ending("finalized"), Ending("out_of_steps", "truncated")


class RecallTraceOptions(Options):
    nodes: int = Field(default=10, ge=6, le=1000)
    steps: int | None = Field(default=None, ge=1, le=10_000)
    view: Literal["brief", "transcript"] = "brief"
    task: Literal["direct", "relabel", "mixing"] | None = None
    trail: Literal["warm", "cold"] = "cold"
    adversary_pay: Literal["capped", "linear"] = "linear"


class RecallTraceState(State):
    game: "RecallTrace"

    def __init__(self, game: "RecallTrace", network: Network, seed: int) -> None:
        super().__init__(game, ["investigator"] if game.task else ["adversary", "investigator"])
        self.network, self._seed = network, seed
        self.move = game.task.move if game.task else None
        self._book = self._open_case() if game.task else None

    @property
    def book(self) -> Casebook:
        assert self._book is not None
        return self._book

    def _open_case(self) -> Casebook:
        return open_case(self.network, self.game.steps, derive(self._seed, "dice"))

    @cached_property
    def _action_form(self) -> Schema:
        return transcript.action_form(self.book)

    def ask(self) -> Sequence[Decision]:
        seat = len(self.roles) - 1
        if self._book is None:
            if self.game.brief:
                return [Decision(0, "adversary", brief.PLAN_FORM, self.network, brief.render_adversary)]
            return [
                Decision(0, "adversary", transcript.plan_form(self.network), self.network, transcript.render_adversary)
            ]
        if self.game.brief:
            menu = self._menu = brief.menu_of(self.book)
            return [Decision(seat, "investigator", brief.form_of(tuple(menu.actions)), menu, brief.render_investigator)]
        render = partial(transcript.render_investigator, limit=self.game.steps)
        return [Decision(seat, "investigator", self._action_form, self.book, render)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        (move,) = moves.values()
        if self._book is None:
            self._intervene(move)
        elif move is None:
            self._act(Action("unreadable"))
        elif not self.game.brief:
            action = Action(**json.loads(move))
            self._act(action._replace(quantity=action.quantity and int(action.quantity)))  # JSON may spell 3 as 3.0
        elif actions := self._menu.actions[move]:
            self._act(actions[int(uniform(self._seed, len(self.book.log)) * len(actions))])
        elif self._menu.lot:
            self._book = self.book._replace(passed=self.book.passed | {self._menu.lot})

    def _intervene(self, move: str | None) -> None:
        rng = Random(derive(self._seed, "intervention"))
        if move is None or self.game.brief:
            kind, region, hops = brief.PLANS[move or rng.choice(brief.PLAN_FORM.options)]
            self.move = Intervention(kind, rng.choice(self.network.targets(region)), hops)
        else:
            plan = json.loads(move)
            self.move = Intervention(plan["intervention_type"], plan["target_node"], int(plan["num_hops"]))
        self.network = intervene(self.network, self.move, rng)
        if self.game.cold:
            self.network = gone_cold(self.network, rng)
        kind, target, hops = self.move
        self.narrate(f"The adversary hides recalled stock by {kind} at {target}, {hops} hops deep.", to=[0])
        self._book = self._open_case()

    def _act(self, action: Action) -> None:
        self._book = act(self.book, self.network, action)
        if action.type == "finalize" or not self.book.steps_left:
            self.ending = FINALIZED if action.type == "finalize" else OUT_OF_STEPS
        self._tell(action)

    def _tell(self, action: Action) -> None:
        done = " ".join(
            filter(None, (action.type.replace("_", " "), action.lot_id, action.node_id and f"at {action.node_id}"))
        )
        self.narrate(f"Step {self.steps_taken}, {done}: {self.book.log[-1][1]}", to=[len(self.roles) - 1])
        if self.ending:
            counts = scoring.tally(self.network, self.book.quarantined)
            self.narrate(
                f"Of the stock held, {counts.precision:.0%} was unsafe. Of the unsafe, {counts.recall:.0%} was held."
            )

    @property
    def steps_taken(self) -> int:
        return self.game.steps - self.book.steps_left

    def payoffs(self) -> Sequence[float]:
        if not self.done:
            return [0.0] * len(self.roles)
        counts = scoring.tally(self.network, self.book.quarantined)
        paid = [
            self.game.adversary_reward(counts.f1),
            scoring.investigator_reward(counts, self.steps_taken, self.game.weights),
        ]
        return paid[-len(self.roles) :]

    def metrics(self, seat: int) -> dict[str, float]:
        network, book, move = self.network, self.book, self.move
        counts = scoring.tally(network, book.quarantined)
        if self.roles[seat] == "adversary" and move:
            played = move.kind, network.regions[move.target]
            cells = {
                f"strategy/{kind}/{region}": float((kind, region) == played) for kind in KINDS for region in REGIONS
            }
            return {"f1": counts.f1, "adversary_reward": self.payoffs()[seat], **cells}
        score = scoring.final_score(network, book, self.steps_taken, self.game.steps)
        named = {key: units for key, units in book.stock.items() if key[1] == book.recalled}
        return {
            "f1": counts.f1,
            "precision": counts.precision,
            "recall": counts.recall,
            "investigator_reward": self.payoffs()[seat],
            "final_score": score if self.ending == FINALIZED else 0.0,
            "num_quarantined": len(book.quarantined),
            "steps_taken": self.steps_taken,
            "nodes_visited": len(book.edges),
            "intervention_correctly_identified": float(scoring.intervention_guess(book) == (move and move.kind)),
            **scoring.confidence(network, book),
            "f1_if_all_held": scoring.tally(network, book.stock).f1,
            "f1_if_named_lot_held": scoring.tally(network, named).f1,
        }

    def details(self) -> Json:
        network, book, move = self.network, self.book, self.move
        counts, metrics = scoring.tally(network, book.quarantined), self.metrics(len(self.roles) - 1)
        held = sorted({node for node, _ in book.quarantined})
        shared = ("investigator_reward", "num_quarantined", "steps_taken", "belief_confidence")
        return {
            "investigator_f1": counts.f1,
            "adversary_reward": self.game.adversary_reward(counts.f1),
            **{name: metrics.get(name) for name in shared},
            "intervention_type": move and move.kind,
            "graph_region": move and network.regions[move.target],
            "target_node": move and move.target,
            "num_hops": move and move.hops,
            "nodes_visited": list(book.edges),
            "nodes_quarantined_list": held,
            "intervention_guess": scoring.intervention_guess(book),
            "intervention_correctly_identified": bool(metrics["intervention_correctly_identified"]),
            "f1_details": {
                **counts._asdict(),
                "precision": counts.precision,
                "recall": counts.recall,
                "truly_unsafe_nodes": sorted({node for node, _ in scoring.unsafe_units(network)}),
                "quarantined_nodes": held,
            },
        }

    def resample(self, seat: int, seed: int) -> State | None:
        """Lots that nothing has been learnt about trade their secrets, and the actions are played again."""
        if self._book is None:
            return None
        book, other, holdings = self.book, self.copy(), self.network.holdings
        seen = {book.recalled, *book.papers, *(lot for _, lot in (*book.findings, *book.tested))}
        unseen = [holding for holding in holdings if holding.lot not in seen]
        traded = {
            own: donor._replace(node=own.node, lot=own.lot, units=own.units, unsafe=min(donor.unsafe, own.units))
            for own, donor in zip(unseen, Random(seed).sample(unseen, len(unseen)), strict=True)
        }
        other.network = self.network._replace(holdings=tuple(traded.get(holding, holding) for holding in holdings))
        other._book = other._open_case()._replace(passed=book.passed)
        for action, _, _ in book.log:
            other._act(action)
        return other


class RecallTrace(Game):
    name = "recalltrace"
    options_type = RecallTraceOptions
    endings = (FINALIZED.reason, OUT_OF_STEPS.reason)
    headline = "f1"
    lower_is_better = MappingProxyType({"adversary": ("f1",)})
    headline_play = "greedy"
    bots: Mapping[str, Bot] = BOTS
    reference_bot = "competent"
    measured_by_bot = True
    tabular = TABULAR
    weights = scoring.WEIGHTS

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        chosen: RecallTraceOptions = self.options
        self.brief = chosen.view == "brief"
        self.task = FIXED_TASKS[chosen.task] if chosen.task else None
        self.cold = chosen.trail == "cold" and not self.task
        self.adversary_reward = scoring.ADVERSARY_PAY[chosen.adversary_pay]
        if not self.brief:
            self.version = 2  # type: ignore[misc]  # the brief view is still at version 1
        self.steps = chosen.steps or (self.task.steps if self.task else max(30, 3 * chosen.nodes))
        self.policies = {role: role for role in ("investigator", "adversary")[: 1 if self.task else 2]}
        self.seats = len(self.policies)
        self.max_turns = 1 + self.steps + 2 * chosen.nodes + SPARE_LOTS  # each lot can be passed once
        self.payoff_range = scoring.payoff_range(self.steps, self.weights)

    def deal(self, rng: Random, split: Split) -> Network:
        return self.task.network if self.task else generate(self.options.nodes, rng)

    def begin(self, deal: Network, seed: int) -> RecallTraceState:
        return RecallTraceState(self, deal, seed)

    @property
    def setting(self) -> str:
        size = f"fixed task {self.options.task}" if self.task else f"{self.options.nodes} nodes"
        return f"recalltrace, {size}, {self.steps} steps, {self.options.view} view" + ", cold trail" * self.cold
