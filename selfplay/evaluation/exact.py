"""Exact values and exploitability for small two-seat, zero-sum games whose only chance is the deal."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from selfplay.core.forms import Choice
from selfplay.core.game import Decision, Game, State

Probabilities = Callable[[Sequence[Decision]], Sequence[Sequence[float]] | None]
"""The chance of each option of each decision. What is missing from 1 is the chance of an unreadable reply."""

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
    def __init__(self, state: State) -> None:
        self.payoffs = state.payoffs()
        self.children: list[_Node] = []
        """One for each option, then the fallback that play uses for an unreadable reply."""
        if state.done:
            return
        (self.decision,) = state.decisions()
        assert isinstance(self.decision.form, Choice)
        self.seat = self.decision.seat
        self.view = json.dumps([self.seat, self.decision.messages])
        for reply in (*self.decision.form.options, _UNREADABLE):
            child = state.copy()
            child.apply({self.seat: reply})
            self.children.append(_Node(child))

    def walk(self) -> Iterator["_Node"]:
        if self.children:
            yield self
            for child in self.children:
                yield from child.walk()


def solve(game: Game, probabilities: Probabilities) -> Solution | None:
    """Measure a policy from its move probabilities at every information state; None if it cannot give them."""
    roots = [_Node(game.begin(deal, seed=0)) for deal in game.deals() or ()]
    decisions = {node.view: node.decision for root in roots for node in root.walk()}
    chances = probabilities(list(decisions.values())) if roots else None
    if chances is None:
        return None
    policy = {view: [*row, max(0.0, 1 - sum(row))] for view, row in zip(decisions, chances, strict=True)}
    dealt = [(root, 1 / len(roots)) for root in roots]
    return Solution(_value(dealt, policy, 0, None), (_value(dealt, policy, 0, 0), _value(dealt, policy, 1, 1)))


def _value(
    reached: Sequence[tuple[_Node, float]], policy: dict[str, list[float]], seat: int, responder: int | None
) -> float:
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
