"""A policy that is a few named parameters. The algorithm gives the advantages, and the game's rule the update."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode, Trace
from selfplay.core.game import Outcome
from selfplay.core.tabular import Tabular, Trial
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.credit import Context, Play, plays_of, zero_variance_groups
from selfplay.learn.policies.base import Policy
from selfplay.learn.samples import Samples, assign_credit
from selfplay.players.tabular import PARAMETERS_FILE, TabularPlayer, read_parameters

_WHOLE_MATCH = Trace((), (), (), 1.0)
"""The rule explores once a match, so credit sees one decision for each seat."""


class TabularPolicy(Policy):
    def __init__(self, name: str, rule: Tabular, algorithm: Algorithm, ranks: Ranks, start: Path | None) -> None:
        self._name, self._rule, self._algorithm, self._ranks = name, rule, algorithm, ranks
        self.parameters = read_parameters(rule, start) if start else rule.start
        self._baselines: dict[str, float] = {}
        self.learner = self

    def evaluation_player(self, greedy: bool) -> TabularPlayer:
        return TabularPlayer(self._name, self._rule, self.parameters, greedy)

    def past_evaluation_player(self, name: str, folder: Path, greedy: bool) -> TabularPlayer:
        return TabularPlayer(name, self._rule, read_parameters(self._rule, folder), greedy)

    def credit(self, episodes: Sequence[Episode], seed: int, outcomes: Sequence[Outcome] = ()) -> Samples:
        context = Context(self._ranks, self._baselines, lambda traces: [0.0] * len(traces), outcomes=outcomes)
        return assign_credit(self._algorithm, episodes, self._plays, context, seed)

    def _plays(self, episodes: Sequence[Episode]) -> list[Play]:
        return [
            play._replace(
                traces=[_WHOLE_MATCH],
                to_go=play.to_go * 2,
                turns=[n for n, turn in enumerate(episodes[play.match].turns) if turn.decision.seat == play.seat],
            )
            for play in plays_of(episodes, self._name)
        ]

    def update(self, samples: Samples, seed: int, measure_kl: bool) -> dict[str, float]:
        plays, trials = samples.plays, []
        for play, (advantage,) in zip(plays, samples.credit.advantages, strict=True):
            if play.turns:
                episode = samples.episodes[play.match]
                knowledge = episode.turns[play.turns[0]].decision.knowledge
                trials.append((play.group, Trial(knowledge, episode.metrics[play.seat], advantage)))
        self.parameters = self._rule.learn(self.parameters, self._ranks.in_order(trials))
        self._baselines = samples.baselines
        self._algorithm.state.update(samples.credit.state)
        counts = {"all": len({play.group for play in plays}), "zero_variance": len(zero_variance_groups(plays))}
        groups = self._ranks.all_reduce(counts)
        parameters = {f"parameter/{name}": value for name, value in self.parameters.items()}
        return {"no_signal_share": groups["zero_variance"] / max(groups["all"], 1), **parameters}

    def export(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / PARAMETERS_FILE).write_text(json.dumps(self.parameters, indent=2))

    def checkpoint(self) -> Callable[[Path], None]:
        return self._save

    def _save(self, folder: Path) -> None:
        self.export(folder)
        (folder / "learner.json").write_text(json.dumps({"baselines": self._baselines}))

    def load(self, folder: Path) -> None:
        self.parameters = read_parameters(self._rule, folder)
        self._baselines = json.loads((folder / "learner.json").read_bytes())["baselines"]
