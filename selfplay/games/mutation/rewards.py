"""Computes the mutator's reward."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from selfplay.core.game import Outcome

WEIGHTS = {"void": -0.25, "common_operator": -0.5}


def pay(rule: str, clean: float, edited: float) -> float:
    """Compute the reward from the user's accuracy on the clean and the edited task."""
    if rule == "frontier":
        return 4 * edited * (1 - edited) if edited < clean else 0.0
    return max(0.0, clean - edited) / (1 if edited else 4)  # all wrong gives the user no advantage to learn from


def settle(rule: str, outcomes: Sequence[Outcome], weights: Mapping[str, float] = WEIGHTS) -> list[list[float]]:
    """A group's moves share one clean rate, and a move earns less the more others use its operators."""
    clean = defaultdict(list)
    for group, _, details in outcomes:
        if "clean" in details:
            clean[group].append(details["clean"])
    moves = [details["operators"] for _, _, details in outcomes if "move" in details]
    used = Counter(name for operators in moves for name in operators)
    in_group = Counter((group, name) for group, _, details in outcomes for name in details.get("operators", ()))
    settled = []
    for group, (paid, *others), details in outcomes:
        if "clean" in details and details["changed"]:
            paid = pay(rule, fmean(clean[group]), details["edited"])
            if rule == "shared":  # so that each operator is used in proportion to its harm, and none takes over
                paid /= max(in_group[group, name] for name in details["operators"])
            else:
                alike = (max(used[name] for name in details["operators"]) - 1) / max(len(moves) - 1, 1)
                paid *= 1 + weights["common_operator"] * alike
        settled.append([paid, *others])
    return settled
