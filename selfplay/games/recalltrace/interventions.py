"""What the adversary can do. Each intervention disguises real recalled stock, and plants lots that look the same."""

from random import Random
from typing import NamedTuple

from selfplay.games.recalltrace.network import (
    DOWNSTREAM,
    MIDSTREAM,
    MISSING,
    MIXED,
    SAFE,
    SOURCE,
    STRONG_IF_UNSAFE,
    SUSPECT,
    Holding,
    Network,
    harmless,
    stocked,
)

RELABEL, MIXING, DELETION = "lot_relabel", "mixing_event", "record_deletion"
PAPERS_LOST = 2 / 3


class Kind(NamedTuple):
    hops: tuple[int, int]
    status: str
    papers_kept: float
    """The chance that a disguised lot's papers still name the recalled one."""


KINDS = {RELABEL: Kind((2, 3), SUSPECT, 0.3), MIXING: Kind((2, 3), MIXED, 0.3), DELETION: Kind((1, 2), MISSING, 0.0)}


class Intervention(NamedTuple):
    kind: str
    target: str
    hops: int


def _places(network: Network, move: Intervention) -> list[str]:
    children = network.children[move.target]
    if move.kind == RELABEL:
        return [move.target, *(children[i % len(children)] if children else move.target for i in range(1, move.hops))]
    return [move.target, *children[: move.hops - (move.kind == DELETION)]]


def _shares(units: int, parts: int) -> list[int]:
    """Part i gets about 1/(i+1) as much as the first."""
    weights = [1 / (part + 1) for part in range(parts)]
    later = [max(1, int(units * weight / sum(weights))) for weight in weights[1:]]
    return [units - sum(later), *later]


def intervene(network: Network, move: Intervention, rng: Random) -> Network:
    kind, places, lots = KINDS[move.kind], _places(network, move), list(network.spare_lots)
    holdings, taken = [], 0
    for holding in network.holdings:
        if holding.lot == network.recalled:
            shipped = network.consignment * (holding.node == network.origin)
            gone = holding.units if holding.node == move.target else shipped
            holding, taken = holding._replace(units=holding.units - gone, unsafe=holding.unsafe - gone), taken + gone
        holdings.append(holding)
    clean = {holding.node: index for index, holding in enumerate(holdings) if holding.status == SAFE}

    filler = 0
    if move.kind == MIXING:
        source = holdings[clean[move.target]]
        filler = min(rng.randint(10, 30), source.units - 1)
        holdings[clean[move.target]] = source._replace(units=source.units - filler)
    fillers = _shares(filler, len(places)) if filler else [0] * len(places)
    for node, unsafe, extra in zip(places, _shares(taken, len(places)), fillers, strict=True):
        papers = network.recalled if rng.random() < kind.papers_kept else None
        strong = rng.random() < STRONG_IF_UNSAFE[kind.status]
        holdings.append(Holding(node, lots.pop(), unsafe + extra, unsafe, kind.status, strong, papers))

    for _ in range(rng.randint(3, 5 + move.hops)):
        node = rng.choice(list(network.regions))
        units = rng.choice(_shares(taken + filler, len(places)))
        holdings.append(harmless(node, lots.pop(), units, kind.status, holdings[clean[node]].lot, rng))
    return network._replace(holdings=tuple(holding for holding in holdings if holding.units), spare_lots=tuple(lots))


def gone_cold(network: Network, rng: Random) -> Network:
    """Withdraw the stock that bears the recalled number, and lose most of the papers that name it."""
    holdings = [
        holding._replace(papers=None) if holding.papers == network.recalled and rng.random() < PAPERS_LOST else holding
        for holding in network.holdings
        if holding.lot != network.recalled
    ]
    return network._replace(holdings=tuple(holdings))


class FixedTask(NamedTuple):
    network: Network
    move: Intervention | None
    steps: int


def _fixed(children: dict[str, tuple[str, ...]], move: Intervention | None, steps: int) -> FixedTask:
    rng, (origin, hub, *stores) = Random(steps), children
    network = stocked({origin: SOURCE, hub: MIDSTREAM, **dict.fromkeys(stores, DOWNSTREAM)}, children, origin, rng, 0)
    return FixedTask(intervene(network, move, rng) if move else network, move, steps)


_FIVE_NODES = {"n3": ("n5",), "n5": ("n1", "n4", "n2"), "n1": (), "n4": (), "n2": ()}
FIXED_TASKS = {
    "direct": _fixed({"n2": ("n1",), "n1": ("n3",), "n3": ()}, None, 10),
    "relabel": _fixed(_FIVE_NODES, Intervention(RELABEL, "n5", 2), 14),
    "mixing": _fixed(_FIVE_NODES, Intervention(MIXING, "n5", 2), 16),
}
