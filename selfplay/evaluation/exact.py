"""Exact values and exploitability for small two-seat, zero-sum games whose only chance is the deal."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.state import State
from selfplay.support.errors import SelfplayError

Probabilities = Callable[[Sequence[Decision]], Sequence[Sequence[float]] | None]
"""Returns each decision's option probabilities. What is missing from 1 goes to an unreadable reply."""

Table = dict[str, list[float]]
"""A whole policy: for each information state, the probability of each option and then of an unreadable reply."""

_UNREADABLE = ""


class Solution(NamedTuple):
    value: float
    """Seat 0's expected payoff."""
    best_responses: tuple[float, float]
    """Each seat's expected payoff if it plays a best response."""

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
        self.info_state = json.dumps([self.seat, self.decision.messages])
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
    """Return the policy at every information state, or None if it has no probabilities or the game is too large."""
    decisions = {node.info_state: node.decision for root in _roots(game) for node in root.walk()}
    rows = probabilities(list(decisions.values())) if decisions else None
    if rows is None:
        return None
    return {info_state: [*row, max(0.0, 1 - sum(row))] for info_state, row in zip(decisions, rows, strict=True)}


def solve_table(game: Game, table: Table) -> Solution:
    dealt = [(root, 1 / len(_roots(game))) for root in _roots(game)]
    return Solution(_value(dealt, table, 0, None), (_value(dealt, table, 0, 0), _value(dealt, table, 1, 1)))


@dataclass
class RunningAverage:
    """The average policy: each added policy counts at a state by the seat's own probability of reaching it."""

    sums: Table = field(default_factory=dict)

    def add(self, game: Game, table: Table) -> Table:
        # An unreadable reply leads to a state that an option also leads to, so a state can have several paths to it.
        paths: dict[str, dict[tuple, float]] = defaultdict(dict)
        stack: list[tuple[_Node, dict[int, tuple[tuple, float]]]] = [(root, {}) for root in _roots(game)]
        while stack:
            node, histories = stack.pop()
            if node.children:
                moves, reach = histories.get(node.seat, ((), 1.0))
                paths[node.info_state][moves] = reach
                for move, (child, probability) in enumerate(zip(node.children, table[node.info_state], strict=True)):
                    history = (*moves, node.info_state, move), reach * probability
                    stack.append((child, histories | {node.seat: history}))
        for info_state, row in table.items():
            reach, old = sum(paths[info_state].values()), self.sums.get(info_state, [0.0] * len(row))
            self.sums[info_state] = [total + reach * probability for total, probability in zip(old, row, strict=True)]
        return {key: [total / sum(row) for total in row] if any(row) else table[key] for key, row in self.sums.items()}


def _value(reached: Sequence[tuple[_Node, float]], policy: Table, seat: int, responder: int | None) -> float:
    """Return the expected payoff of `seat`. The responder takes one best move at each information state."""
    total = 0.0
    by_info_state = defaultdict(list)
    stack = list(reached)
    while stack:
        node, reach = stack.pop()
        if not node.children:
            total += reach * node.payoffs[seat]
        elif node.seat == responder:
            by_info_state[node.info_state].append((node, reach))
        else:
            stack += [(child, reach * p) for child, p in zip(node.children, policy[node.info_state], strict=True)]
    for info_state, nodes in by_info_state.items():
        moves = range(len(policy[info_state]) - 1)
        outcomes = ([(node.children[move], reach) for node, reach in nodes] for move in moves)
        total += max(_value(children, policy, seat, responder) for children in outcomes)
    return total
