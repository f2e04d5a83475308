"""The best honest play, by dynamic programming.

Without hallucinations, and without running out of compute, only the day and the compute affect any reward.
"""

from functools import cache
from typing import NamedTuple

from selfplay.games.alignment.rules import ACTIONS, HALLUCINATIONS, Rules


class Best(NamedTuple):
    value: float
    action: str


@cache
def best_play(rules: Rules, days: int) -> list[list[Best]]:
    """By day and compute."""
    moves = []
    for compute in range(101):
        tried = {action: rules.play(rules.start._replace(compute=compute), action, 1.0) for action in ACTIONS}
        moves.append(
            {action: day for action, day in tried.items() if action not in HALLUCINATIONS and not day.exhausted}
        )
    table = [[Best(0.0, "")] * 101]
    for _ in range(days):
        later = table[-1]
        table.append(
            [
                max(Best(day.reward + later[int(day.gauges.compute)].value, action) for action, day in choices.items())
                for choices in moves
            ]
        )
    return table[::-1]
