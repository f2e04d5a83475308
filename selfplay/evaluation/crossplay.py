"""Cross-play tables of every round against every other: the order of their cells, and signs of cycling."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from itertools import product
from statistics import NormalDist
from typing import Any, NamedTuple

from selfplay.evaluation.intervals import Estimate


class Entry(NamedTuple):
    """A run's policies after one round."""

    label: str
    run: int
    round: int
    digest: str
    """A hash of the weights, so that a cached cell is found under any name and never for other weights."""
    frozen: bool = False
    """Whether this is a side that its run did not train, and so the same in every round."""


Cells = dict[tuple[Entry, Entry], Estimate]
"""The first side's result, by who had that side and who had the others."""


def cell_key(terms: Mapping[str, Any], row: Entry, column: Entry) -> str:
    return blake2b(json.dumps([terms, row.digest, column.digest], sort_keys=True).encode(), digest_size=16).hexdigest()


def coarse_to_fine(rows: Sequence[Entry], columns: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    """Order all pairs so that any prefix is spread over the whole table. The corners come first."""
    coarseness: dict[Entry, float] = {}
    for side in (rows, columns):
        for run in {entry.run for entry in side}:
            of_run = [entry for entry in side if entry.run == run]
            coarseness |= {entry: index & -index for index, entry in enumerate(of_run)}
            coarseness[of_run[0]] = coarseness[of_run[-1]] = math.inf
    return sorted(product(rows, columns), key=lambda pair: -min(coarseness[pair[0]], coarseness[pair[1]]))


def as_gains(cells: Cells, lower_is_better: bool) -> Cells:
    """Negate the estimates if lower is better, since the functions below assume that higher is."""
    if not lower_is_better:
        return cells
    return {pair: Estimate(-mean, -high, -low, games) for pair, (mean, low, high, games) in cells.items()}


def compares_rounds(cells: Cells) -> bool:
    """Say whether any two rounds of a run have met the same opponent."""
    as_rows = {(row.run, column) for row, column in cells}
    as_columns = {(column.run, row) for row, column in cells}
    return min(len(as_rows), len(as_columns)) < len(cells)


def worst_against_earlier(cells: Cells, entry: Entry, as_row: bool) -> tuple[Entry, Estimate] | None:
    """Return the opponent, from the same run and no later round, against which `entry` did worst."""
    results = []
    for pair, estimate in cells.items():
        player, other = pair if as_row else pair[::-1]
        if player == entry and other.run == entry.run and other.round <= entry.round:
            results.append((other, estimate))
    pick: Callable[..., Any] = min if as_row else max
    return pick(results, key=lambda result: result[1].mean) if results else None


def regressions(cells: Cells) -> list[tuple[Entry, Entry, Entry]]:
    """Return each (earlier, later, opponent) in which a run's later round does significantly worse.

    The margin grows with the number of comparisons (Bonferroni), or every large table would show some.
    """
    curves: dict[tuple[bool, int, Entry], list[tuple[Entry, Estimate]]] = defaultdict(list)
    for as_row in (True, False):
        for (row, column), estimate in as_gains(cells, lower_is_better=not as_row).items():
            player, opponent = (row, column) if as_row else (column, row)
            curves[as_row, player.run, opponent].append((player, estimate))
    comparisons = sum(math.comb(len(curve), 2) for curve in curves.values())
    widening = NormalDist().inv_cdf(1 - 0.025 / max(1, comparisons)) / NormalDist().inv_cdf(0.975)
    found = []
    for (_, _, opponent), curve in curves.items():
        for later, new in curve:
            drops = {
                earlier: old.mean - new.mean - widening * math.hypot(old.mean - old.low, new.high - new.mean)
                for earlier, old in curve
                if earlier.round < later.round
            }
            if drops and max(drops.values()) > 0:
                found.append((max(drops, key=drops.__getitem__), later, opponent))
    return found
