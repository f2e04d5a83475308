"""Whose edits hurt a frozen user most? A run's mutators and random edits meet its warm-start user on the same tasks."""

import argparse
from random import Random

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_group
from selfplay.config import ModelConfig, SamplingConfig
from selfplay.evaluation.intervals import average, rate
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.runs.tables import figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run of experiment=mutation")
    parser.add_argument("--round", type=int, default=1, help="the first is the one that trained against this user")
    parser.add_argument("--tasks", type=int, default=1000)
    arguments = parser.parse_args()
    game, rng = make_game("mutation"), Random(0)
    deals = [game.deal(rng, "test")._replace(suites={}) for _ in range(arguments.tasks)]
    roster, model = Roster(game), ModelConfig(name="HuggingFaceTB/SmolLM2-135M-Instruct")
    start = f"{arguments.run}@warm_start"  # which, in menu mode, leaves the mutator untrained
    mutators = {"random edits": "random_edits", "untrained": start, "trained": f"{arguments.run}@{arguments.round}"}
    right = {}
    for name, mutator in mutators.items():
        lineup = roster.lineup(read_sources(game, {"user": start, "mutator": mutator}, model), SamplingConfig(), True)
        matches = [own for n, deal in enumerate(deals) for own in deal_group(game, lineup, "test", 0, n, deal=deal)]
        right[name] = [episode.metrics[0]["accuracy"] for episode in sorted(play(matches), key=lambda own: own.group)]
        print(f"{name}: the user is right on {figure({'metric': '_rate', **rate(right[name])._asdict()})}", flush=True)
    for name in ("random edits", "untrained"):
        change = average([ours - theirs for ours, theirs in zip(right["trained"], right[name], strict=True)])
        print(f"trained less {name}, task by task: {figure({'metric': '_rate', **change._asdict()})}")


if __name__ == "__main__":
    main()
