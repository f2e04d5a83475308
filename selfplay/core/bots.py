"""Scripted play that every game has, and the parts from which games make their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice, Schema, Target
from selfplay.core.schemas import FILLER_WORDS, compact, random_value
from selfplay.core.tools import ToolCall, Tools, Utterance

CALL_SHARE = 0.75
_OBJECT = {"type": "object"}

Bot = Callable[[Decision, int], str]
"""Answers a decision, drawing only from the seed that it is given."""


@dataclass(frozen=True)
class MixedBot:
    """A bot defined by its probability of each option, so that it can be evaluated exactly."""

    probabilities: Callable[[Decision], Sequence[float]]

    def __call__(self, decision: Decision, seed: int) -> str:
        rng = Random(seed)
        if isinstance(form := decision.form, Tools):
            if form.parameters and (form.calls == "required" or rng.random() < CALL_SHARE):
                name = rng.choice(list(form.parameters))
                return Utterance("", (ToolCall(name, random_value(form.parameters[name] | _OBJECT, rng)),)).reply
            return Utterance(self(decision.with_form(form.answer), rng.getrandbits(63))).reply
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
