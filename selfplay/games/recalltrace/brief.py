"""The brief view: one lot or one next step at a time, with nodes replaced by classes."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from selfplay.core.decision import Messages, chat
from selfplay.core.forms import Choice
from selfplay.games.recalltrace.casebook import EVERYONE, LAB_STEPS, Action, Casebook, Key, reading
from selfplay.games.recalltrace.interventions import DELETION, KINDS, MIXING, RELABEL
from selfplay.games.recalltrace.network import REGIONS, Network

HOLD, TEST, CHECK, PASS = "hold", "test", "check", "pass"
TRACE, TRACED, LINKED, OTHER, NOTIFY, FINISH = "trace", "traced", "linked", "other", "notify", "finish"
FEW_STEPS = 8

_WORDS = {RELABEL: "relabel", MIXING: "mix", DELETION: "delete"}
PLANS = {
    f"{_WORDS[name]} {region} {hops}": (name, region, hops)
    for name, kind in KINDS.items()
    for region in REGIONS
    for hops in kind.hops
}
PLAN_FORM = Choice(tuple(PLANS))


class Menu(NamedTuple):
    book: Casebook
    lot: Key | None
    """The first lot that an inspection has shown and that is neither held nor passed."""
    actions: Mapping[str, list[Action]]
    """What each option may stand for. Passing is no action, and takes no step."""


def menu_of(book: Casebook) -> Menu:
    for key in book.findings:
        if key not in book.passed and key not in book.quarantined:
            return Menu(book, key, _lot_actions(book, key))
    return Menu(book, None, _next_steps(book))


def _lot_actions(book: Casebook, key: Key) -> dict[str, list[Action]]:
    actions = {HOLD: [Action("quarantine", *key, book.tested.get(key) or None)], PASS: []}
    if key not in book.tested and book.steps_left >= LAB_STEPS:
        actions[TEST] = [Action("request_lab_test", *key)]
    if key not in book.tested and key[1] not in book.papers and key[1] != book.recalled:
        actions[CHECK] = [Action("cross_reference", *key)]
    return actions


def _next_steps(book: Casebook) -> dict[str, list[Action]]:
    has_traced = book.has_done("trace_lot")
    traced = {node for node, lot in book.stock if book.papers_lead_to_recall(lot)}
    linked = {child for children in book.edges.values() for child in children}
    actions = {
        TRACE: [] if has_traced else [Action("trace_lot", None, book.recalled)],
        TRACED: [],
        LINKED: [],
        OTHER: [],
    }
    for node in book.regions:
        if node not in book.edges:
            actions[TRACED if node in traced else LINKED if node in linked else OTHER].append(
                Action("inspect_node", node)
            )
    actions[NOTIFY] = [] if book.notified else [Action("notify", EVERYONE)]
    actions[FINISH] = [Action("finalize")]
    return {option: own for option, own in actions.items() if own}


@cache
def form_of(options: tuple[str, ...]) -> Choice:
    return Choice(options)


def _describe(book: Casebook, key: Key) -> str:
    if key in book.tested:
        return f"Lab: {'unsafe' if book.tested[key] else 'clean'}."
    if book.papers_lead_to_recall(key[1]) or book.papers.get(key[1]):
        return f"Papers: {'recalled' if book.papers_lead_to_recall(key[1]) else 'another'} lot."
    status, strong = book.findings[key]
    return f"Lot: {status.replace('_', ' ')}, reading {reading(strong)}{', no papers' * (key[1] in book.papers)}."


def render_investigator(menu: Menu) -> Messages:
    hurry = "Few steps left. " * (menu.book.steps_left <= FEW_STEPS)
    subject = _describe(menu.book, menu.lot) if menu.lot else "Next step."
    return chat(
        "Product recall. Hold the unsafe lots and no others.", f"{hurry}{subject} Reply: {' '.join(menu.actions)}"
    )


def render_adversary(network: Network) -> Messages:
    kinds = ", ".join(f"{_WORDS[name]} ({kind.hops[0]} or {kind.hops[1]} hops)" for name, kind in KINDS.items())
    return chat(
        "Hide recalled stock from an investigator.",
        f"Name a way, a region and hops. Ways: {kinds}. Regions: {', '.join(REGIONS)}.",
    )
