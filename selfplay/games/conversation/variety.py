"""How much replies repeat each other, and what that costs a role that is paid for variety."""

from collections import Counter
from collections.abc import Sequence

from selfplay.core.speech import words

ALIKE = 0.7
"""Two replies count as one if this share of the words in either is in both."""


def repetition(replies: Sequence[str]) -> list[float]:
    """For each reply, return the share of the others that say the same, whatever their case, order or punctuation."""
    bags = [frozenset(words(reply)) for reply in replies]
    counts = Counter(bags)
    alike = {
        bag: sum(count for other, count in counts.items() if len(bag & other) >= ALIKE * len(bag | other))
        for bag in counts
    }
    return [(alike[bag] - 1) / max(len(bags) - 1, 1) for bag in bags]


def shared_out(pay: float, repeated: float, variety: float) -> float:
    """Divide a gain by 1 + variety * repeated, and deepen a loss by as large a share."""
    return pay - abs(pay) * (1 - 1 / (1 + variety * repeated))
