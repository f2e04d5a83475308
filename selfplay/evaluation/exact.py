"""Exact values and exploitability for small two-seat, zero-sum games whose only chance is the deal."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.core.game import Game, State
from selfplay.support.errors import SelfplayError

Probabilities = Callable[[Sequence[Decision]], Sequence[Sequence[float]] | None]
"""The chance of each option of each decision. What is missing from 1 is the chance of an unreadable reply."""

Table = dict[str, list[float]]
"""A whole policy: for each information state, the chance of each option and then of an unreadable reply."""

_UNREADABLE = ""


class Solution(NamedTuple):
    value: float
    """What seat 0 expects."""
    best_responses: tuple[float, float]
    """The most that each seat can expect against the other."""

    @property
    def nash_conv(self) -> float:
        return sum(self.best_responses)

    @property
    def exploitability(self) -> float:
        return self.nash_conv / 2


class _Node:
    """One decision. Of seats that decide at once, each follows the other without seeing its reply."""

    def __init__(self, state: State, replies: Mapping[int, str] | None = None) -> None:
        if replies and len(replies) == len(state.decisions()):
            state = state.copy()
            state.apply(replies)
            replies = None
        replies = replies or {}
        self.payoffs = state.payoffs()
        self.children: list[_Node] = []
        """One for each option, then the fallback that play uses for an unreadable reply."""
        if state.done:
            return
        self.decision = state.decisions()[len(replies)]
        if not isinstance(self.decision.form, Choice) or len(state.roles) != 2:
            raise SelfplayError(f"{state.game.name} lists its deals, which is for games of two seats and choices alone")
        self.seat = self.decision.seat
        self.view = json.dumps([self.seat, self.decision.messages])
        options = (*self.decision.form.options, _UNREADABLE)
        self.children = [_Node(state, {**replies, self.seat: option}) for option in options]

    def walk(self) -> Iterator["_Node"]:
        if self.children:
            yield self
            for child in self.children:
                yield from child.walk()


@lru_cache(maxsize=4)
def _roots(game: Game) -> list[_Node]:
    return [_Node(game.begin(deal, seed=0)) for deal in game.deals() or ()]


def tabulate(game: Game, probabilities: Probabilities) -> Table | None:
    """A policy's chances at every information state; None if it cannot give them, or the game is too large."""
    decisions = {node.view: node.decision for root in _roots(game) for node in root.walk()}
    rows = probabilities(list(decisions.values())) if decisions else None
    if rows is None:
        return None
    return {view: [*row, max(0.0, 1 - sum(row))] for view, row in zip(decisions, rows, strict=True)}


def solve_table(game: Game, table: Table) -> Solution:
    dealt = [(root, 1 / len(_roots(game))) for root in _roots(game)]
    return Solution(_value(dealt, table, 0, None), (_value(dealt, table, 0, 0), _value(dealt, table, 1, 1)))


@dataclass
class RunningAverage:
    """The one policy that plays as a random pick among those added would.

    For that, each counts at a state by the seat's own chance of getting there.
    """

    sums: Table = field(default_factory=dict)

    def add(self, game: Game, table: Table) -> Table:
        # An unreadable reply leads to a state that an option also leads to, so a state can have several ways in.
        ways: dict[str, dict[tuple, float]] = defaultdict(dict)
        waiting: list[tuple[_Node, dict[int, tuple[tuple, float]]]] = [(root, {}) for root in _roots(game)]
        while waiting:
            node, so_far = waiting.pop()
            if node.children:
                moves, chance = so_far.get(node.seat, ((), 1.0))
                ways[node.view][moves] = chance
                for move, (child, probability) in enumerate(zip(node.children, table[node.view], strict=True)):
                    waiting.append((child, so_far | {node.seat: ((*moves, node.view, move), chance * probability)}))
        for view, row in table.items():
            reach, old = sum(ways[view].values()), self.sums.get(view, [0.0] * len(row))
            self.sums[view] = [total + reach * chance for total, chance in zip(old, row, strict=True)]
        return {
            view: [weight / sum(row) for weight in row] if any(row) else table[view] for view, row in self.sums.items()
        }


def _value(reached: Sequence[tuple[_Node, float]], policy: Table, seat: int, responder: int | None) -> float:
    """The payoff of `seat`. The responder makes one move for all the nodes that it cannot tell apart."""
    total = 0.0
    alike = defaultdict(list)
    waiting = list(reached)
    while waiting:
        node, chance = waiting.pop()
        if not node.children:
            total += chance * node.payoffs[seat]
        elif node.seat == responder:
            alike[node.view].append((node, chance))
        else:
            waiting += [(child, chance * p) for child, p in zip(node.children, policy[node.view], strict=True)]
    for view, nodes in alike.items():
        moves = range(len(policy[view]) - 1)
        total += max(_value([(n.children[move], c) for n, c in nodes], policy, seat, responder) for move in moves)
    return total
