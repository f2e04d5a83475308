"""The supply network and its stock, with everything that the investigator cannot see."""

from collections.abc import Mapping
from random import Random
from typing import NamedTuple

SOURCE, MIDSTREAM, DOWNSTREAM = REGIONS = ("source", "midstream", "downstream")
SAFE, SUSPECT, MIXED, MISSING, CONFIRMED = "safe", "suspect", "mixed", "records_missing", "confirmed_contaminated"

STRONG_IF_UNSAFE = {SUSPECT: 0.8, MISSING: 0.8, MIXED: 0.5}  # mixing dilutes
STRONG_IF_CLEAN = 0.2
CLEAN_PAPERS_KEPT = 0.5
SPARE_LOTS = 16


class Holding(NamedTuple):
    node: str
    lot: str
    units: int
    unsafe: int = 0
    status: str = SAFE
    strong: bool = False
    """The inspection's quick reading, which is often wrong."""
    papers: str | None = None
    """The lot that its papers say it came from."""


class Network(NamedTuple):
    regions: Mapping[str, str]
    """By node, in the order of their names, which are shuffled."""
    children: Mapping[str, tuple[str, ...]]
    origin: str
    recalled: str
    holdings: tuple[Holding, ...]
    consignment: int
    """Units of the origin's recalled stock that an intervention ships to its target."""
    spare_lots: tuple[str, ...]

    def targets(self, region: str | None = None) -> list[str]:
        """The nodes that recalled stock can reach."""
        reached = [self.origin]
        for node in reached:
            reached += [child for child in self.children[node] if child not in reached]
        return [node for node, own in self.regions.items() if node in reached and region in (None, own)]


def harmless(node: str, lot: str, units: int, status: str, parent: str, rng: Random) -> Holding:
    """A clean lot that looks doubtful."""
    papers = parent if rng.random() < CLEAN_PAPERS_KEPT else None
    return Holding(node, lot, units, 0, status, rng.random() < STRONG_IF_CLEAN, papers)


def tier_sizes(nodes: int) -> tuple[int, int, int]:
    warehouses = min(max(nodes // 5, 1), 2)
    crossdocks = min(max((nodes - warehouses) // 3, 1), 3)
    return warehouses, crossdocks, nodes - warehouses - crossdocks


def generate(nodes: int, rng: Random) -> Network:
    names = iter(rng.sample([f"n{number}" for number in range(1, nodes + 1)], nodes))
    warehouses, crossdocks, stores = ([next(names) for _ in range(size)] for size in tier_sizes(nodes))

    def some(candidates: list[str], chance: float) -> tuple[str, ...]:
        return tuple(node for node in candidates if rng.random() < chance)

    children = dict.fromkeys(stores, ()) | {node: some(stores, 0.5) or (rng.choice(stores),) for node in crossdocks}
    for node in warehouses:
        children[node] = (some(crossdocks, 0.7) or (rng.choice(crossdocks),)) + some(stores[:2], 0.7)
    tiers = zip(REGIONS, (warehouses, crossdocks, stores), strict=True)
    return stocked({node: region for region, tier in tiers for node in tier}, children, warehouses[0], rng)


def stocked(
    regions: Mapping[str, str], children: Mapping[str, tuple[str, ...]], origin: str, rng: Random, doubtful: float = 0.6
) -> Network:
    count = 2 * len(regions) + 1 + SPARE_LOTS
    lots = [f"L{number}" for number in rng.sample(range(10, max(100, 10 + 2 * count)), count)]
    recalled, consignment = lots.pop(), rng.randint(15, 40)
    holdings = []
    for node, extra in ((origin, consignment), (children[origin][0], 0)):
        units = rng.randint(15, 60) + extra
        holdings.append(Holding(node, recalled, units, units, CONFIRMED, True, recalled))
    for node in regions:
        holdings.append(clean := Holding(node, lots.pop(), rng.randint(10, 40)))
        if node != origin and rng.random() < doubtful:
            holdings.append(harmless(node, lots.pop(), rng.randint(5, 20), SUSPECT, clean.lot, rng))
    in_order = {node: regions[node] for node in sorted(regions, key=lambda name: int(name[1:]))}
    return Network(in_order, children, origin, recalled, tuple(holdings), consignment, tuple(lots))
