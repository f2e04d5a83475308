"""The light version of both roles, for `model=tabular`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from random import Random
from statistics import fmean, pstdev

from selfplay.core.decision import Decision
from selfplay.core.tabular import Parameters, Tabular, Trial
from selfplay.games.recalltrace.bots import TRUSTING, investigate, plan
from selfplay.games.recalltrace.brief import Menu
from selfplay.games.recalltrace.casebook import Casebook
from selfplay.games.recalltrace.interventions import KINDS
from selfplay.games.recalltrace.network import REGIONS

LEARNING_RATE = 0.3  # in units of the noise
FIRST_NOISE, LEAST_NOISE, NOISE_DECAY = 0.2, 0.1, 0.93
CELL_DECAY = 0.85
CELLS = {f"expected_f1/{kind}/{region}": (kind, region) for kind in KINDS for region in REGIONS}


@lru_cache(maxsize=4096)
def _noise(dice: int) -> dict[str, float]:
    rng = Random(dice)
    return {name: rng.gauss() for name in TRUSTING}


def _noise_of(knowledge: Casebook | Menu) -> dict[str, float]:
    return _noise((knowledge.book if isinstance(knowledge, Menu) else knowledge).dice)


class Investigator(Tabular):
    """Plays each match with its parameters shaken, and moves them the way that paid. It sees nothing but reward."""

    def reply(self, parameters: Parameters, decision: Decision, seed: int, greedy: bool) -> str:
        if not greedy:
            parameters = {
                n: parameters[n] + parameters["noise"] * own for n, own in _noise_of(decision.knowledge).items()
            }
        return investigate(parameters, decision)

    def learn(self, parameters: Parameters, trials: Sequence[Trial]) -> Parameters:
        if not trials or not (spread := pstdev(trial.advantage for trial in trials)):
            return parameters
        updated = {**parameters, "noise": max(LEAST_NOISE, NOISE_DECAY * parameters["noise"])}
        for name in TRUSTING:
            slope = fmean(trial.advantage * _noise_of(trial.knowledge)[name] for trial in trials) / spread
            updated[name] = min(1.0, max(0.0, parameters[name] + LEARNING_RATE * parameters["noise"] * slope))
        return updated


class Adversary(Tabular):
    """A running mean of the investigator's F1 for each intervention and region, and a softmax over the lowest."""

    def reply(self, parameters: Parameters, decision: Decision, seed: int, greedy: bool) -> str:
        rng, temperature = Random(seed), max(0.3, 2.0 * 0.985 ** parameters["episodes"])
        weights = [math.exp(-parameters[cell] / temperature) for cell in CELLS]
        if greedy:
            weights = [weight == max(weights) for weight in weights]
        (chosen,) = rng.choices(list(CELLS.values()), weights)
        return plan(decision, rng, lambda kind, region: (kind, region) == chosen)

    def learn(self, parameters: Parameters, trials: Sequence[Trial]) -> Parameters:
        updated = {**parameters, "episodes": parameters["episodes"] + len(trials)}
        for trial in trials:
            for cell, (kind, region) in CELLS.items():
                if trial.metrics[f"strategy/{kind}/{region}"]:
                    updated[cell] = CELL_DECAY * updated[cell] + (1 - CELL_DECAY) * trial.metrics["f1"]
        return updated


TABULAR = {
    "investigator": Investigator({**TRUSTING, "noise": FIRST_NOISE}),
    "adversary": Adversary({**dict.fromkeys(CELLS, 0.5), "episodes": 0.0}),
}
