"""Scripted play that every game has, and the parts from which games make their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice, Schema, Target
from selfplay.core.schemas import FILLER_WORDS, compact, random_value

Bot = Callable[[Decision, int], str]
"""Answers a decision, drawing only from the seed that it is given."""


@dataclass(frozen=True)
class MixedBot:
    """A bot defined by its probability of each option, so that it can be evaluated exactly."""

    probabilities: Callable[[Decision], Sequence[float]]

    def __call__(self, decision: Decision, seed: int) -> str:
        rng = Random(seed)
        if isinstance(decision.form, Choice):
            return rng.choices(decision.form.options, self.probabilities(decision))[0]
        if isinstance(decision.form, Schema):
            return compact(random_value(decision.form.schema, rng))
        if isinstance(decision.form, Target):
            return str(-rng.expovariate(1))
        return " ".join(rng.choices(FILLER_WORDS, k=4))


def _evenly(decision: Decision) -> list[float]:
    assert isinstance(decision.form, Choice)
    return [1 / len(decision.form.options)] * len(decision.form.options)


random_bot = MixedBot(_evenly)


def by_role(bots: Mapping[str, Bot], others: Bot = random_bot) -> Bot:
    """Combine bots that each know one role."""
    return lambda decision, seed: bots.get(decision.role, others)(decision, seed)
