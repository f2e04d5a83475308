"""The replies that all views share."""

from functools import cache
from itertools import combinations

from selfplay.core.forms import Choice

APPROVE, REJECT = "yes", "no"
SUCCESS, FAIL = "pass", "fail"

BALLOT = Choice((APPROVE, REJECT))
GOOD_CARD = Choice((SUCCESS,))
EVIL_CARD = Choice((SUCCESS, FAIL))


@cache
def seats_choice(names: str, size: int) -> Choice:
    """Offer each set of `size` seats among `names`, which are separated by spaces."""
    return Choice(tuple(map(" ".join, combinations(names.split(), size))), unordered=True)
