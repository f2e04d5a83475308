"""Constrained sampling: ids, an adapter, a form and a seed in; ids and log-probabilities out."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import torch

from selfplay.config import SamplingConfig
from selfplay.core.episode import Draw, Ids, Trace
from selfplay.core.errors import SelfplayError
from selfplay.core.forms import Form
from selfplay.core.seeds import uniform
from selfplay.lm.adapters import Adapter
from selfplay.lm.grammar import Cursor, Grammar
from selfplay.lm.head import column_of
from selfplay.lm.predictor import Distribution, Predictor, Query


class Request(NamedTuple):
    prompt: Ids
    form: Form
    seed: int


class Sampler(Protocol):
    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]: ...

    def score(self, adapter: Adapter, traces: Sequence[Trace]) -> list[list[float]]:
        """The log-probability that `adapter` gives each draw of each trace."""


class _Cohort(NamedTuple):
    """Requests whose prompts and replies are the same so far. They cost as much as one."""

    prompt: Ids
    grammar: Grammar
    cursor: Cursor
    draws: tuple[Draw, ...]
    members: list[int]


class LocalSampler:
    """Samples in this process. Top-k, top-p and the checkpoint's generation defaults play no part."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]:
        traces: dict[int, Trace] = {}
        cohorts = self._first_cohorts(requests, settings)
        while cohorts:
            for prompt, _, (reply, allowed, start, cut), draws, members in cohorts:
                if not allowed:
                    trace = Trace(prompt, reply, draws, settings.temperature, adapter.version, cut, start)
                    traces.update(dict.fromkeys(members, trace))
            writing = [cohort for cohort in cohorts if cohort.cursor.allowed]
            queries = [Query(c.prompt + c.cursor.reply, c.cursor.allowed, settings.temperature) for c in writing]
            cohorts = []
            for index, distribution in self.predictor.predict(adapter, queries):
                cohort = writing[index]
                chances = None if greedy else [uniform(requests[m].seed, len(cohort.draws)) for m in cohort.members]
                cohorts += _split(cohort, distribution, chances)
        return [traces[index] for index in range(len(requests))]

    def _first_cohorts(self, requests: Sequence[Request], settings: SamplingConfig) -> list[_Cohort]:
        model = self.predictor.model
        alike = defaultdict(list)
        for index, (prompt, form, _) in enumerate(requests):
            alike[prompt, form].append(index)
        grammars = {form: Grammar(model.chat, form, settings) for form in {form for _, form in alike}}
        for prompt, form in alike:
            model.check_fits(prompt, grammars[form].longest)
        return [
            _Cohort(prompt, grammars[form], grammars[form].begin(prompt), (), members)
            for (prompt, form), members in alike.items()
        ]

    def score(self, adapter: Adapter, traces: Sequence[Trace]) -> list[list[float]]:
        scores = {trace: [0.0] * len(trace.draws) for trace in traces}
        for trace in scores:
            self.predictor.model.check_fits(trace.prompt, len(trace.reply))
        places = [(trace, number, draw) for trace in scores for number, draw in enumerate(trace.draws)]
        queries = [Query(t.prompt + t.reply[: draw.offset], draw.allowed, t.temperature) for t, _, draw in places]
        for index, distribution in self.predictor.predict(adapter, queries):
            trace, number, draw = places[index]
            scores[trace][number] = float(distribution[column_of(draw.allowed, trace.reply[draw.offset])])
        return [scores[trace] for trace in traces]


def _split(cohort: _Cohort, distribution: Distribution, chances: list[float] | None) -> list[_Cohort]:
    """Draw each member's next token, or the likeliest without `chances`, and regroup by token."""
    prompt, grammar, cursor, draws, members = cohort
    by_column = defaultdict(list)
    for member, column in zip(members, _columns(distribution, chances, len(members)), strict=True):
        by_column[column].append(member)
    cohorts = []
    for column, alike in by_column.items():
        token = cursor.allowed[column] if isinstance(cursor.allowed, tuple) else column
        draw = Draw(len(cursor.reply), cursor.allowed, float(distribution[column]))
        cohorts.append(_Cohort(prompt, grammar, grammar.advance(cursor, token), (*draws, draw), alike))
    return cohorts


def _columns(distribution: Distribution, chances: list[float] | None, count: int) -> list[int]:
    if not math.isfinite(distribution[0]):  # one bad logit spoils the whole normalised row
        raise SelfplayError("the model's probabilities are not finite; lower the learning rate or use float32")
    if isinstance(distribution, list):
        if chances is None:
            return [distribution.index(max(distribution))] * count
        bounds = list(accumulate(map(math.exp, distribution)))
        return [bisect_right(bounds, chance * bounds[-1]) for chance in chances]
    if chances is None:
        return [int(distribution.argmax())] * count
    mass = (distribution.cpu() if distribution.is_mps else distribution).exp().cumsum(0, dtype=torch.float64)
    return torch.searchsorted(mass, mass.new_tensor(chances) * mass[-1], right=True).tolist()
