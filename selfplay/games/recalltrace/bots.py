"""Scripted players. They choose as in the brief view, and say it in whichever view is played."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from selfplay.core.bots import Bot, by_role
from selfplay.core.decision import Decision
from selfplay.core.seeds import uniform
from selfplay.core.tabular import Parameters
from selfplay.games.recalltrace import brief
from selfplay.games.recalltrace.brief import Menu, menu_of
from selfplay.games.recalltrace.casebook import LAB_STEPS, Action, Casebook, Key
from selfplay.games.recalltrace.interventions import Intervention
from selfplay.games.recalltrace.network import MISSING, MIXED, SUSPECT
from selfplay.games.recalltrace.transcript import action_text, plan_text

_TRUSTS = {SUSPECT: "suspect_trust", MIXED: "mixed_trust", MISSING: "missing_trust"}
STRONG_EVIDENCE, WEAK_EVIDENCE = 0.8, 0.3

TRUSTING = {
    "quarantine_threshold": 0.0,
    "suspect_trust": 1.0,
    "mixed_trust": 0.95,
    "missing_trust": 0.95,
    "exploration_rate": 0.95,
    "test_rate": 0.5,
}
COMPETENT = TRUSTING | {"quarantine_threshold": 0.5, "test_rate": 1.0}


def _evidence(parameters: Parameters, book: Casebook, key: Key) -> float:
    if key in book.tested:
        return float(book.tested[key] > 0)
    if book.papers_lead_to_recall(key[1]):
        return 1.0
    status, strong = book.findings[key]
    return parameters[_TRUSTS[status]] * (STRONG_EVIDENCE if strong else WEAK_EVIDENCE) if status in _TRUSTS else 0.0


def _choose(parameters: Parameters, menu: Menu) -> str:
    book, lot, options = menu
    chance = uniform(book.dice, len(book.log))
    if lot is None:
        wanted = (brief.TRACE, brief.TRACED, brief.LINKED, *[brief.OTHER] * (chance < parameters["exploration_rate"]))
        closing = book.notified or book.steps_left <= 2
        return next(
            option for option in (*(() if closing else wanted), brief.NOTIFY, brief.FINISH) if option in options
        )
    evidence = _evidence(parameters, book, lot)
    if evidence <= parameters["quarantine_threshold"] and evidence < 1:
        return brief.PASS
    tests = evidence < 1 and chance < parameters["test_rate"] and book.steps_left > 2 * LAB_STEPS
    return brief.TEST if tests else brief.HOLD


def investigate(parameters: Parameters, decision: Decision) -> str:
    """Trace, inspect, and hold each lot whose evidence is over the threshold, at times after a lab test."""
    if isinstance(decision.knowledge, Menu):
        return _choose(parameters, decision.knowledge)
    menu = menu_of(decision.knowledge)
    while (option := _choose(parameters, menu)) == brief.PASS and menu.lot:
        menu = menu_of(menu.book._replace(passed=menu.book.passed | {menu.lot}))
    return action_text(menu.actions[option][0])


def _tracer(decision: Decision, seed: int) -> str:
    """Trace once, and hold what the papers name. It inspects only in the brief, which has no other way to a lot."""
    if isinstance(menu := decision.knowledge, Menu):
        if menu.lot:
            return brief.HOLD if menu.book.papers_lead_to_recall(menu.lot[1]) else brief.PASS
        return next(option for option in (brief.TRACE, brief.TRACED, brief.FINISH) if option in menu.actions)
    book: Casebook = decision.knowledge
    named = [key for key in book.stock if book.papers_lead_to_recall(key[1]) and key not in book.quarantined]
    if not book.has_done("trace_lot"):
        return action_text(Action("trace_lot", None, book.recalled))
    return action_text(Action("quarantine", *named[0]) if named else Action("finalize"))


def plan(decision: Decision, rng: Random, allowed: Callable[[str, str], bool] = lambda kind, region: True) -> str:
    """A random intervention among the allowed kinds and regions."""
    option = rng.choice([option for option, (kind, region, _) in brief.PLANS.items() if allowed(kind, region)])
    if decision.form is brief.PLAN_FORM:
        return option
    kind, region, hops = brief.PLANS[option]
    return plan_text(Intervention(kind, rng.choice(decision.knowledge.targets(region)), hops))


def _uniform(decision: Decision, seed: int) -> str:
    return plan(decision, Random(seed))


@dataclass(frozen=True)
class _Rulebook:
    parameters: Parameters

    def __call__(self, decision: Decision, seed: int) -> str:
        return investigate(self.parameters, decision)


BOTS: dict[str, Bot] = {
    "competent": by_role({"investigator": _Rulebook(COMPETENT), "adversary": _uniform}),
    "trusting": by_role({"investigator": _Rulebook(TRUSTING), "adversary": _uniform}),
    "tracer": by_role({"investigator": _tracer, "adversary": _uniform}),
    "uniform": by_role({"adversary": _uniform}),
}
