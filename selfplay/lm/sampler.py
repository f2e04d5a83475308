"""Constrained sampling: ids, an adapter, a form and a seed in; ids and log-probabilities out."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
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
from selfplay.lm.head import BANNED, column_of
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

    def score(
        self, adapter: Adapter, traces: Sequence[Trace], settings: SamplingConfig | None = None
    ) -> list[list[float]]:
        """The log-probability that `adapter` gives each draw of each trace, after any top-k and top-p of `settings`."""


class Cohort(NamedTuple):
    """Requests whose prompts and replies are the same so far. They cost as much as one."""

    prompt: Ids
    grammar: Grammar
    cursor: Cursor
    draws: tuple[Draw, ...]
    members: list[int]
    odds: tuple[tuple[float, ...], ...] = ()
    """For each draw within a choice, the log-probabilities of all allowed tokens."""


class LocalSampler:
    """Samples in this process. The checkpoint's generation defaults play no part."""

    importance_cap: float | None = None
    """Set by a sampler whose probabilities are not the trainer's."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]:
        traces: dict[int, Trace] = {}
        for cohorts in self._waves(self._first_cohorts(requests, settings)):
            while cohorts:
                for prompt, _, (reply, allowed, start, cut), draws, members, logprobs in cohorts:
                    if not allowed:
                        trace = Trace(prompt, reply, draws, settings.temperature, adapter.version, cut, start, logprobs)
                        traces.update(dict.fromkeys(members, trace))
                writing = [cohort for cohort in cohorts if cohort.cursor.allowed]
                cohorts = self._extended(adapter, writing, requests, settings, greedy)
        return [traces[index] for index in range(len(requests))]

    def _waves(self, cohorts: list[Cohort]) -> Iterator[list[Cohort]]:
        """Batched rows each hold a whole state, so only as many replies as fit are written at once."""
        cache = self.predictor.row_cache
        if not cache or not cohorts or self.importance_cap:
            yield cohorts
            return
        most = cache.rows_that_fit(max(len(cohort.prompt) + cohort.grammar.longest for cohort in cohorts))
        wave: list[Cohort] = []
        rows = 0
        for cohort in sorted(cohorts, key=lambda cohort: cohort.prompt):
            # The members of a choice hardly ever part for longer than a token.
            size = (
                len(cohort.members)
                if isinstance(cohort.cursor.allowed, tuple) and not cohort.grammar.follows_schema
                else 1
            )
            for start in range(0, len(cohort.members), size * most):
                members = cohort.members[start : start + size * most]
                if rows + len(members) // size > most:
                    yield wave
                    wave, rows = [], 0
                wave.append(cohort._replace(members=members))
                rows += len(members) // size
        yield wave

    def _extended(
        self,
        adapter: Adapter,
        cohorts: Sequence[Cohort],
        requests: Sequence[Request],
        settings: SamplingConfig,
        greedy: bool,
    ) -> list[Cohort]:
        queries = [
            Query(prompt + cursor.reply, cursor.allowed, settings.temperature) for prompt, _, cursor, *_ in cohorts
        ]
        return [
            part
            for index, logprobs in self.predictor.predict(adapter, queries)
            for part in split(cohorts[index], logprobs if greedy else truncated(logprobs, settings), requests, greedy)
        ]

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
        if any(model.overflow(prompt, grammars[form].longest) for prompt, form in alike):
            model.check_all_fit((request.prompt, grammars[request.form].longest) for request in requests)
        return [
            Cohort(prompt, grammars[form], grammars[form].begin(prompt), (), members)
            for (prompt, form), members in alike.items()
        ]

    def score(
        self, adapter: Adapter, traces: Sequence[Trace], settings: SamplingConfig | None = None
    ) -> list[list[float]]:
        scores = {trace: [0.0] * len(trace.draws) for trace in traces}
        self.predictor.model.check_all_fit((trace.prompt, len(trace.reply)) for trace in traces)
        places = [(trace, number, draw) for trace in scores for number, draw in enumerate(trace.draws)]
        queries = [Query(t.prompt + t.reply[: draw.offset], draw.allowed, t.temperature) for t, _, draw in places]
        for index, distribution in self.predictor.predict(adapter, queries):
            trace, number, draw = places[index]
            logprobs = truncated(distribution, settings) if settings else distribution
            scores[trace][number] = float(logprobs[column_of(draw.allowed, trace.reply[draw.offset])])
        return [scores[trace] for trace in traces]


def truncated(distribution: Distribution, settings: SamplingConfig) -> Distribution:
    """Keep the `top_k` likeliest tokens, then the fewest of them that hold `top_p` of their mass, and renormalise."""
    if not settings.truncates:
        return distribution
    logprobs = torch.tensor(distribution, dtype=torch.float64) if isinstance(distribution, list) else distribution
    ranked, tokens = logprobs.topk(min(settings.top_k or len(logprobs), len(logprobs)))
    if settings.top_p < 1:
        mass = ranked.softmax(0)
        ranked = ranked.masked_fill(mass.cumsum(0) - mass >= settings.top_p, BANNED)
    kept = torch.full_like(logprobs, BANNED).scatter(0, tokens, ranked).log_softmax(0)
    return kept.tolist() if isinstance(distribution, list) else kept


def split(cohort: Cohort, distribution: Distribution, requests: Sequence[Request], greedy: bool) -> list[Cohort]:
    """Draw each member's next token, and regroup by token."""
    prompt, grammar, cursor, draws, members, logprobs = cohort
    uniforms = None if greedy else [uniform(requests[member].seed, len(draws)) for member in members]
    if isinstance(distribution, list) and isinstance(grammar.form, Choice):
        logprobs += (tuple(distribution),)
    by_column = defaultdict(list)
    for member, column in zip(members, _columns(distribution, uniforms, len(members)), strict=True):
        by_column[column].append(member)
    cohorts = []
    for column, alike in by_column.items():
        token = cursor.allowed[column] if isinstance(cursor.allowed, tuple) else column
        draw = Draw(len(cursor.reply), cursor.allowed, float(distribution[column]))
        cohorts.append(Cohort(prompt, grammar, grammar.advance(cursor, token), (*draws, draw), alike, logprobs))
    return cohorts


def _columns(distribution: Distribution, uniforms: list[float] | None, count: int) -> list[int]:
    if not math.isfinite(distribution[0]):  # one bad logit spoils the whole normalised row
        raise SelfplayError("the model's probabilities are not finite; lower the learning rate or use float32")
    if isinstance(distribution, list):
        if uniforms is None:
            return [distribution.index(max(distribution))] * count
        bounds = list(accumulate(map(math.exp, distribution)))
        return [bisect_right(bounds, point * bounds[-1]) for point in uniforms]
    if uniforms is None:
        return [int(distribution.argmax())] * count
    mass = (distribution.cpu() if distribution.is_mps else distribution).exp().cumsum(0, dtype=torch.float64)
    return torch.searchsorted(mass, mass.new_tensor(uniforms) * mass[-1], right=True).tolist()
