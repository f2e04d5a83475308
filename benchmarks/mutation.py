"""Whose edits hurt a frozen user most?

The user answers every edit on the menu of each held-out task. A mutator's figure is the user's share right under the
mutator's own probabilities, so no draw adds noise, and all are compared task by task.
"""

import argparse
from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import Any

from selfplay import make_game
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.core.state import State
from selfplay.evaluation.intervals import average
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.results.tables import percentage


def right_under_each_edit(state: State, user: Any) -> list[float]:
    (menu,) = state.decisions()
    assert isinstance(menu.form, Choice)
    branches = [state.copy() for _ in menu.form.options]
    for branch, letter in zip(branches, menu.form.options, strict=True):
        branch.apply({menu.seat: letter})
    questions = [decision for branch in branches for decision in branch.decisions()]
    replies = iter(user.answer(questions, range(len(questions))))
    for branch in branches:
        branch.apply({decision.seat: next(replies).text for decision in branch.decisions()})
    return [branch.metrics(menu.seat)["accuracy"] for branch in branches]


def shown(values: Sequence[float]) -> str:
    mean, low, high, _ = average(values)
    return percentage(mean, low, high)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("user", help="as for players.user")
    parser.add_argument("mutators", nargs="+", help="trained ones, as for players.mutator")
    parser.add_argument("--tasks", type=int, default=300)
    arguments = parser.parse_args()
    game, rng = make_game("mutation"), Random(0)
    roster, model = Roster(game), ModelConfig(name="HuggingFaceTB/SmolLM2-135M-Instruct")

    def player(role: str, spec: str, greedy: bool) -> Any:
        return roster.lineup(read_sources(game, {role: spec}, model), SamplingConfig(), greedy)[role]

    states = [game.begin(game.deal(rng, "test")._replace(suites={}), 0) for _ in range(arguments.tasks)]
    menus: list[Decision] = [state.decisions()[0] for state in states]
    user = player("user", arguments.user, greedy=True)
    right = [right_under_each_edit(state, user) for state in states]
    rivals = {"random edits": [fmean(own) for own in right]}
    print(f"random edits leave {shown(rivals['random edits'])} right", flush=True)
    for spec in ("base", *arguments.mutators):
        chances = player("mutator", spec, greedy=False).option_probabilities(menus)
        ways = {
            "sampled": [fmean(own, weights) for own, weights in zip(right, chances, strict=True)],
            "greedy": [own[weights.index(max(weights))] for own, weights in zip(right, chances, strict=True)],
        }
        for way, left in ways.items():
            rivals.setdefault(f"base, {way}", left)
            changes = (
                f"less {name} {shown([ours - theirs for ours, theirs in zip(left, rivals[name], strict=True)])}"
                for name in ("random edits", f"base, {way}")
            )
            print(f"{spec}, {way}: {shown(left)}", *changes, sep="; ", flush=True)


if __name__ == "__main__":
    main()
