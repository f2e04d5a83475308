"""A policy of a few named numbers. The algorithm gives the credit, and the game's own rule the update."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from selfplay.core.episode import Episode, Trace
from selfplay.core.ranks import Ranks
from selfplay.core.tabular import Tabular, Trial
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.credit import Context, counted, plays_of, uneventful_groups
from selfplay.learn.policies.base import Policy
from selfplay.players.tabular import PARAMETERS_FILE, TabularPlayer, read_parameters

_WHOLE_MATCH = Trace((), (), (), 1.0)
"""The rule explores once a match, so credit sees one decision for each seat."""


class TabularPolicy(Policy):
    def __init__(self, name: str, rule: Tabular, algorithm: Algorithm, ranks: Ranks, start: Path | None) -> None:
        self._name, self._rule, self._algorithm, self._ranks = name, rule, algorithm, ranks
        self.parameters = read_parameters(rule, start) if start else rule.start
        self._baselines: dict[str, float] = {}

    def player(self) -> TabularPlayer:
        return self.evaluation_player(greedy=False)

    def evaluation_player(self, greedy: bool) -> TabularPlayer:
        return TabularPlayer(self._name, self._rule, self.parameters, greedy)

    def past_player(self, name: str, folder: Path) -> TabularPlayer:
        return TabularPlayer(name, self._rule, read_parameters(self._rule, folder))

    def learn(self, episodes: Sequence[Episode], seed: int, measure_kl: bool) -> dict[str, float]:
        episodes = counted(episodes, self._algorithm.shuffle_rewards, seed)
        plays = [p._replace(traces=[_WHOLE_MATCH], to_go=p.to_go * 2) for p in plays_of(episodes, self._name)]
        credit = self._algorithm.credit(plays, Context(self._ranks, self._baselines, lambda own: [0.0] * len(own)))
        trials = []
        for play, (advantage,) in zip(plays, credit.advantages, strict=True):
            episode = episodes[play.match]
            if turns := [index for index, turn in enumerate(episode.turns) if turn.decision.seat == play.seat]:
                episode.advantages.update(dict.fromkeys(turns, advantage))
                known = episode.turns[turns[0]].decision.knowledge
                trials.append((play.group, Trial(known, episode.metrics[play.seat], advantage)))
        self.parameters = self._rule.learn(self.parameters, self._ranks.in_order(trials))
        groups = self._ranks.all_reduce(
            {"all": len({play.group for play in plays}), "flat": len(uneventful_groups(plays))}
        )
        parameters = {f"parameter/{name}": value for name, value in self.parameters.items()}
        return {"no_signal_share": groups["flat"] / max(groups["all"], 1), **parameters}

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
