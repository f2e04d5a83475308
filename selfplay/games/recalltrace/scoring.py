"""How a finished investigation is measured and paid."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from selfplay.games.recalltrace.casebook import Casebook, Key
from selfplay.games.recalltrace.interventions import KINDS
from selfplay.games.recalltrace.network import (
    MISSING,
    MIXED,
    SAFE,
    STRONG_IF_CLEAN,
    STRONG_IF_UNSAFE,
    SUSPECT,
    Network,
)

WEIGHTS = {"true_positive": 2.0, "false_positive": -1.5, "step": -0.05, "bonus": 0.3}
MOST_UNSAFE_HOLDINGS = 6
# How often a lot of each status is unsafe, against the uniform adversary on 10 nodes.
_SHARE_UNSAFE = {None: 0.1, SUSPECT: 0.08, MIXED: 0.3, MISSING: 0.22}


class Tally(NamedTuple):
    """Over lots at nodes. An unsafe one counts by the share of its unsafe units that was isolated."""

    tp: float
    fp: int
    fn: float

    @property
    def f1(self) -> float:
        return 2 * self.tp / (2 * self.tp + self.fp + self.fn)

    @property
    def precision(self) -> float:
        return self.tp / (self.tp + self.fp) if self.tp else 0.0

    @property
    def recall(self) -> float:
        return self.tp / (self.tp + self.fn)


def unsafe_units(network: Network) -> dict[Key, int]:
    return {(h.node, h.lot): h.unsafe for h in network.holdings if h.unsafe}


def tally(network: Network, quarantined: Mapping[Key, int]) -> Tally:
    unsafe = unsafe_units(network)
    found = sum(min(quarantined.get(key, 0) / units, 1.0) for key, units in unsafe.items())
    return Tally(found, len(quarantined.keys() - unsafe.keys()), len(unsafe) - found)


def investigator_reward(counts: Tally, steps: int, weights: Mapping[str, float] = WEIGHTS) -> float:
    amounts = (counts.tp, counts.fp, steps, counts.f1 > 0.6)
    return sum(weights[name] * amount for name, amount in zip(WEIGHTS, amounts, strict=True))


def payoff_range(steps: int, weights: Mapping[str, float]) -> tuple[float, float]:
    """It includes the adversary's."""
    most = [
        weights[name] * amount for name, amount in zip(WEIGHTS, (MOST_UNSAFE_HOLDINGS, steps, steps, 1), strict=True)
    ]
    return min(-1.0, sum(min(own, 0) for own in most)), max(1.0, sum(max(own, 0) for own in most))


def adversary_reward(f1: float) -> float:
    return max(-1.0, min(1.0, 1 - 2 * (f1 - 0.5) / 0.3))


def linear_adversary_reward(f1: float) -> float:
    """The caps pay alike for an F1 of 0 and one of 0.5, so only this ranks plans as the mean F1 does."""
    return 1 - 2 * f1


ADVERSARY_PAY = {"capped": adversary_reward, "linear": linear_adversary_reward}


def final_score(network: Network, book: Casebook, steps: int, limit: int) -> float:
    unsafe = unsafe_units(network)
    affected = {node for node, _ in unsafe}
    missed = sum(max(0, units - book.quarantined.get(key, 0)) for key, units in unsafe.items())
    surplus = sum(max(0, units - unsafe.get(key, 0)) for key, units in book.quarantined.items())
    quarantine = max(0.0, 1 - (missed + 1.25 * surplus) / sum(unsafe.values()))
    notified, inspected = (len(affected.intersection(nodes)) / len(affected) for nodes in (book.notified, book.edges))
    efficiency = 1 - max(0, steps - max(4, len(affected) + 3)) / limit
    return 0.55 * quarantine + 0.2 * notified + 0.15 * inspected + 0.1 * efficiency


def belief(book: Casebook, key: Key) -> float:
    """The chance that a lot is unsafe, given only what the investigator has seen. No player is shown it."""
    if key in book.tested:
        return float(book.tested[key] > 0)
    if book.papers_lead_to_recall(key[1]) or book.papers.get(key[1]):
        return float(book.papers_lead_to_recall(key[1]))
    if (finding := book.findings.get(key)) is None:
        return _SHARE_UNSAFE[None]
    if finding.status == SAFE:
        return 0.0
    prior, rates = _SHARE_UNSAFE[finding.status], (STRONG_IF_UNSAFE[finding.status], STRONG_IF_CLEAN)
    if_unsafe, if_clean = (rate if finding.strong else 1 - rate for rate in rates)
    return prior * if_unsafe / (prior * if_unsafe + (1 - prior) * if_clean)


def confidence(network: Network, book: Casebook) -> dict[str, float]:
    """The evidence behind what was quarantined, and its Brier score."""
    if not book.quarantined:
        return {}
    unsafe, beliefs = unsafe_units(network), {key: belief(book, key) for key in book.quarantined}
    return {
        "belief_confidence": fmean(beliefs.values()),
        "belief_brier": fmean((chance - (key in unsafe)) ** 2 for key, chance in beliefs.items()),
    }


def intervention_guess(book: Casebook) -> str | None:
    """Read off the status of the last doubtful lot that was quarantined."""
    kinds = {kind.status: name for name, kind in KINDS.items()}
    statuses = [book.findings[key].status for key in book.quarantined if key in book.findings]
    return next((kinds[status] for status in reversed(statuses) if status in kinds), None)
