"""All that the investigator knows, and what each of its actions adds to that."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from selfplay.games.recalltrace.network import Holding, Network

LAB_STEPS = 3
EVERYONE = "all"

Key = tuple[str, str]
"""A node and a lot."""


class Action(NamedTuple):
    type: str
    node_id: str | None = None
    lot_id: str | None = None
    quantity: int | None = None
    rationale: str | None = None


class Finding(NamedTuple):
    status: str
    strong: bool


class Casebook(NamedTuple):
    recalled: str
    regions: Mapping[str, str]
    stock: Mapping[Key, int]
    steps_left: int
    dice: int
    """The seat's own random number, for a player that explores once a match."""
    log: tuple[tuple[Action, str, int], ...] = ()
    """Each action, its result and the steps left after it."""
    edges: Mapping[str, tuple[str, ...]] = {}
    """Of the inspected nodes."""
    findings: Mapping[Key, Finding] = {}
    papers: Mapping[str, str | None] = {}
    """By lot, where they have been seen."""
    tested: Mapping[Key, int] = {}
    quarantined: Mapping[Key, int] = {}
    notified: frozenset[str] = frozenset()
    passed: frozenset[Key] = frozenset()
    """Lots that the brief has shown and that were left alone."""

    def has_done(self, kind: str) -> bool:
        return any(action.type == kind for action, _, _ in self.log)

    def papers_lead_to_recall(self, lot: str) -> bool:
        return self.recalled in (lot, self.papers.get(lot))


def open_case(network: Network, steps: int, dice: int) -> Casebook:
    """Stock is listed by name, so that its order says nothing of how it came there."""
    places = {node: index for index, node in enumerate(network.regions)}
    listed = sorted(network.holdings, key=lambda holding: (places[holding.node], holding.lot))
    return Casebook(network.recalled, network.regions, {(h.node, h.lot): h.units for h in listed}, steps, dice)


def act(book: Casebook, network: Network, action: Action) -> Casebook:
    book, result = _EFFECTS.get(action.type, _nothing)(book._replace(steps_left=book.steps_left - 1), network, action)
    return book._replace(log=(*book.log, (action, result, book.steps_left)))


Result = tuple[Casebook, str]


def _where(network: Network, wanted: Callable[[Holding], bool]) -> list[Holding]:
    return sorted(filter(wanted, network.holdings))


def _inspect(book: Casebook, network: Network, action: Action) -> Result:
    node = action.node_id or ""
    found = {(h.node, h.lot): Finding(h.status, h.strong) for h in _where(network, lambda h: h.node == node)}
    edges = tuple(sorted(network.children[node]))
    lots = "; ".join(
        f"{lot} ({book.stock[node, lot]}) {status}, reading {reading(strong)}"
        for (_, lot), (status, strong) in found.items()
    )
    book = book._replace(findings={**book.findings, **found}, edges={**book.edges, node: edges})
    return book, f"{lots}. Ships to: {' '.join(edges) or 'nobody'}."


def reading(strong: bool) -> str:
    return "strong" if strong else "weak"


def _trace(book: Casebook, network: Network, action: Action) -> Result:
    hits = _where(network, lambda h: action.lot_id in (h.lot, h.papers))
    papers = {h.lot: h.papers for h in hits if h.papers == action.lot_id}
    text = ", ".join(f"{h.lot} at {h.node} ({h.units})" for h in hits)
    return book._replace(papers={**book.papers, **papers}), f"On paper: {text or 'nothing'}."


def _cross_reference(book: Casebook, network: Network, action: Action) -> Result:
    hits = _where(network, lambda h: h.lot == action.lot_id and action.node_id in (None, h.node))
    if not hits:
        return book, "No such stock."
    lot, parent = hits[0].lot, hits[0].papers
    counts = Counter(status for (node, _), (status, _) in book.findings.items() if action.node_id in (None, node))
    seen = ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "nothing"
    origin = f"came from {parent}" if parent else "has no recorded parent"
    return book._replace(papers={**book.papers, lot: parent}), f"{lot} {origin}. Inspected so far: {seen}."


def _lab_test(book: Casebook, network: Network, action: Action) -> Result:
    hits = _where(network, lambda h: (h.node, h.lot) == (action.node_id, action.lot_id))
    if not hits or book.steps_left < LAB_STEPS - 1:
        return book, "Too few steps are left." if hits else "No such stock."
    (h,) = hits
    book = book._replace(tested={**book.tested, (h.node, h.lot): h.unsafe}, steps_left=book.steps_left - LAB_STEPS + 1)
    return book, f"{h.unsafe} units are unsafe." if h.unsafe else "not_detected."


def _quarantine(book: Casebook, network: Network, action: Action) -> Result:
    """The answer is the same whether the lot is clean or not."""
    key = (action.node_id or "", action.lot_id or "")
    before = book.quarantined.get(key, 0)
    if not (free := book.stock.get(key, 0) - before):
        return book, "No such stock."
    units = min(action.quantity or free, free)
    return book._replace(quarantined={**book.quarantined, key: before + units}), f"{units} units isolated."


def _notify(book: Casebook, network: Network, action: Action) -> Result:
    nodes = book.regions if action.node_id == EVERYONE else [action.node_id or ""]
    return book._replace(notified=book.notified.union(nodes)), "Notified."


def _nothing(book: Casebook, network: Network, action: Action) -> Result:
    return book, "Nothing was done."


_EFFECTS: Mapping[str, Callable[[Casebook, Network, Action], Result]] = {
    "inspect_node": _inspect,
    "trace_lot": _trace,
    "cross_reference": _cross_reference,
    "request_lab_test": _lab_test,
    "quarantine": _quarantine,
    "notify": _notify,
}
