"""Constrained sampling: ids, an adapter, a form and a seed in; ids and log-probabilities out."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import torch

from selfplay.config import SamplingConfig
from selfplay.core.episode import Draw, Ids, Trace
from selfplay.core.errors import SelfplayError
from selfplay.core.forms import Choice, Form
from selfplay.core.seeds import uniform
from selfplay.lm.adapters import Adapter
from selfplay.lm.grammar import Cursor, Grammar
from selfplay.lm.head import column_of
from selfplay.lm.predictor import Distribution, Predictor, Query


class Request(NamedTuple):
    prompt: Ids
    form: Form
    seed: int
    thread: int = 0
    """The same for all of a seat's turns, so that a server which has its history gets them all."""


class Sampler(Protocol):
    importance_cap: float | None

    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]: ...

    def score(self, adapter: Adapter, traces: Sequence[Trace]) -> list[list[float]]:
        """The log-probability that `adapter` gives each draw of each trace."""


class Cohort(NamedTuple):
    """Requests whose prompts and replies are the same so far. They cost as much as one."""

    prompt: Ids
    grammar: Grammar
    cursor: Cursor
    draws: tuple[Draw, ...]
    members: list[int]
    odds: tuple[tuple[float, ...], ...] = ()


class LocalSampler:
    """Samples in this process. Top-k, top-p and the checkpoint's generation defaults play no part."""

    importance_cap: float | None = None
    """Set by a sampler whose probabilities are not the trainer's."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]:
        traces: dict[int, Trace] = {}
        cohorts = self._first_cohorts(requests, settings)
        while cohorts:
            for prompt, _, (reply, allowed, start, cut), draws, members, odds in cohorts:
                if not allowed:
                    trace = Trace(prompt, reply, draws, settings.temperature, adapter.version, cut, start, odds)
                    traces.update(dict.fromkeys(members, trace))
            writing = [cohort for cohort in cohorts if cohort.cursor.allowed]
            cohorts = self._extended(adapter, writing, requests, settings.temperature, greedy)
        return [traces[index] for index in range(len(requests))]

    def _extended(
        self, adapter: Adapter, cohorts: Sequence[Cohort], requests: Sequence[Request], temperature: float, greedy: bool
    ) -> list[Cohort]:
        queries = [Query(own.prompt + own.cursor.reply, own.cursor.allowed, temperature) for own in cohorts]
        predicted = self.predictor.predict(adapter, queries)
        return [part for index, own in predicted for part in split(cohorts[index], own, requests, greedy)]

    def forget(self, keep: Collection[str] = ()) -> None:
        """Release what is held for every adapter version but those in `keep`."""
        self.predictor.forget(keep)

    def close(self) -> None:
        """Release what is held outside this process."""

    def _first_cohorts(self, requests: Sequence[Request], settings: SamplingConfig) -> list[Cohort]:
        model = self.predictor.model
        alike = defaultdict(list)
        for index, request in enumerate(requests):
            alike[request.prompt, request.form].append(index)
        grammars = {form: Grammar(model.chat, form, settings) for form in {form for _, form in alike}}
        for prompt, form in alike:
            model.check_fits(prompt, grammars[form].longest)
        return [
            Cohort(prompt, grammars[form], grammars[form].begin(prompt), (), members)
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


def split(cohort: Cohort, distribution: Distribution, requests: Sequence[Request], greedy: bool) -> list[Cohort]:
    """Draw each member's next token, and regroup by token."""
    prompt, grammar, cursor, draws, members, odds = cohort
    chances = None if greedy else [uniform(requests[member].seed, len(draws)) for member in members]
    odds += (tuple(distribution),) if isinstance(distribution, list) and isinstance(grammar.form, Choice) else ()
    by_column = defaultdict(list)
    for member, column in zip(members, _columns(distribution, chances, len(members)), strict=True):
        by_column[column].append(member)
    cohorts = []
    for column, alike in by_column.items():
        token = cursor.allowed[column] if isinstance(cursor.allowed, tuple) else column
        draw = Draw(len(cursor.reply), cursor.allowed, float(distribution[column]))
        cohorts.append(Cohort(prompt, grammar, grammar.advance(cursor, token), (*draws, draw), alike, odds))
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
