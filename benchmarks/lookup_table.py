"""Trains a plain lookup table on Avalon's briefs, with the league experiment's matches, opponents and credit.

It shows how much of a result in the brief view needs a language model at all.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from functools import cache

import numpy as np

from selfplay.arena.arena import play
from selfplay.arena.seating import deal_group, deal_matches
from selfplay.commands.composition import compose_config
from selfplay.core.decision import Decision
from selfplay.core.episode import Draw, Episode, Player, Reply, Trace
from selfplay.core.forms import Choice
from selfplay.core.seeds import derive, uniform
from selfplay.evaluation.matches import Evaluator
from selfplay.league.league import League, side_returns
from selfplay.learn.credit import centred, group_relative, plays_of
from selfplay.players.bot import BotPlayer
from selfplay.runs.tables import figure
from selfplay.training.experiment import Experiment

PRIOR_COUNT = 0.5
IMITATED_MATCHES = 3500  # about what the model's warm start sees


class Table:
    """A row of logits for each distinct brief. A trace's prompt is the row's number, and its reply the option's."""

    def __init__(self, name: str) -> None:
        self.name, self.greedy = name, False
        self._rows: dict[tuple[str, ...], int] = {}
        self._logits: list[np.ndarray] = []
        self._chances: dict[int, np.ndarray] = {}

    def _row(self, decision: Decision) -> tuple[int, tuple[str, ...]]:
        assert isinstance(decision.form, Choice)
        key = (*(message["content"] for message in decision.messages), *decision.form.options)
        if (row := self._rows.setdefault(key, len(self._rows))) == len(self._logits):
            self._logits.append(np.zeros(len(decision.form.options)))
        return row, decision.form.options

    def chances(self, row: int) -> np.ndarray:
        if row not in self._chances:
            weights = np.exp(self._logits[row] - self._logits[row].max())
            self._chances[row] = weights / weights.sum()
        return self._chances[row]

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        replies = []
        for decision, seed in zip(decisions, seeds, strict=True):
            row, options = self._row(decision)
            chances = self.chances(row)
            pick = int(chances.argmax() if self.greedy else chances.cumsum()[:-1].searchsorted(uniform(seed)))
            replies.append(Reply(options[pick], Trace((row,), (pick,), (Draw(0, (), 0.0),), 1.0)))
        return replies

    def imitate(self, turns: Sequence[tuple[Decision, str]]) -> None:
        counts: dict[int, np.ndarray] = {}
        for decision, text in turns:
            row, options = self._row(decision)
            counts.setdefault(row, np.full(len(options), PRIOR_COUNT))[
                options.index(decision.form.read(text) or "")
            ] += 1
        for row, own in counts.items():
            self._logits[row] = np.log(own)
        self._chances = {}

    def learn(self, episodes: Sequence[Episode], rate: float) -> None:
        """Each row moves along its own gradient, in units of that gradient's noise."""
        plays = plays_of(episodes, self.name)
        sums: dict[int, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for own, advantages in zip(plays, group_relative(plays, centred), strict=True):
            for trace, advantage in zip(own.traces, advantages, strict=True):
                sums[trace.prompt[0]][trace.reply[0]].append(advantage)
        for row, by_pick in sums.items():
            chances = self.chances(row)
            scores = np.eye(len(chances)) - chances
            gradient = sum(sum(own) * scores[pick] for pick, own in by_pick.items())
            noise = sum(np.square(own).sum() * scores[pick] ** 2 for pick, own in by_pick.items())
            self._logits[row] += rate * gradient / np.sqrt(noise + 1)
        self._chances = {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--games", type=int, default=2000)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    experiment = Experiment.read(compose_config("train", ["experiment=avalon_league", *arguments.overrides]))
    game, seed = experiment.game, experiment.config.seed
    tables = {name: Table(name) for name in experiment.policies}
    bot = cache(lambda name: BotPlayer(game, name))
    bots = dict.fromkeys(game.policy_names, bot(game.reference_bot))

    def report(stage: str) -> None:
        for name, table in tables.items():
            table.greedy, subject = True, {name: lambda episode, name=name: episode.seats_of(name)}
            played = Evaluator(game, 100, 1024).contest([{**bots, name: table}], subject, arguments.games)[name]
            table.greedy = False
            print(f"{stage}, {name}: {figure({'metric': 'win_rate', **played['win_rate']._asdict()})}", flush=True)

    shown = [
        turn for episode in play(deal_matches(game, bots, "train", seed, IMITATED_MATCHES)) for turn in episode.turns
    ]
    for name, table in tables.items():
        table.imitate([(decision, reply.text) for decision, reply in shown if game.policies[decision.role] == name])
    report("after imitation")

    league = League(game, experiment.side_owners, {name: own.league for name, own in experiment.policies.items()})
    past: list[dict[str, Table]] = []
    for number in range(1, experiment.config.rounds + 1):
        past.append(deepcopy(tables))
        league.add_snapshot(number - 1)
        for index, phase in enumerate(experiment.phases):
            for step in range(1, phase.steps + 1):
                own_seed, episodes = derive(seed, number, index, step), []
                pairings = league.draw(phase.learners, experiment.groups(phase), own_seed)
                for group, (side, rival) in enumerate(pairings):
                    others: dict[str, Player] = dict(
                        tables
                        if rival is None
                        else past[rival]
                        if isinstance(rival, int)
                        else dict.fromkeys(tables, bot(rival))
                    )
                    lineup = others | {side: tables[side]}
                    episodes += play(deal_group(game, lineup, "train", own_seed, group, experiment.schedule.group_size))
                league.record(pairings, [(episode.group, side_returns(game, episode)) for episode in episodes])
                for name in phase.learners:
                    tables[name].learn(episodes, arguments.rate)
    report("after self-play")


if __name__ == "__main__":
    main()
