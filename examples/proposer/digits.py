"""A proposer writes a few digits, and a solver names the largest. These functions check both."""

import re
from random import Random


def is_valid(task):
    return bool(re.fullmatch("[0-9]{4,6}", task))


def correct(row, replies):
    """Pay the solver for one attempt. An invalid task has no answer, and does not count in its accuracy."""
    task = replies["proposer"][-1]
    return float(replies["solver"][-1] == max(task)) if is_valid(task) else None


def half_solved(row, attempts):
    """Pay the proposer 1 if half of the attempts succeed, and 0 if all or none do, as on an invalid task."""
    solved = sum(attempt.rewards["solver"] for attempt in attempts) / len(attempts)
    return 1 - abs(2 * solved - 1)


def random_task(seed):
    rng = Random(seed)
    return "".join(rng.choices("0123456789", k=rng.randint(4, 6)))


def row(seed):
    """Only the proposer's warm start and the bot `script` read the example."""
    return {"example": random_task(seed)}


def random_proposer(decision, seed):
    """This bot is the baseline: `players.proposer=digits.py:random_proposer`."""
    return random_task(seed)
