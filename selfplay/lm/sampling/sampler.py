"""Constrained sampling: ids, an adapter, a form and a seed in; ids and log-probabilities out."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import torch

from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import Ids, SampledToken, Trace
from selfplay.core.forms import Choice, Form
from selfplay.core.seeds import uniform
from selfplay.lm.head import column_of
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.categorical import sample_batch, sample_listed, truncated
from selfplay.lm.sampling.grammar import Cursor, Grammar
from selfplay.lm.sampling.predictor import Distribution, Predictor, Query, to_host
from selfplay.lm.scoring import logprobs_of
from selfplay.support.errors import SelfplayError

_MOST_QUERIES = 8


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


class SequenceGroup(NamedTuple):
    """Requests whose prompts and replies are the same so far. They cost as much as one."""

    prompt: Ids
    grammar: Grammar
    cursor: Cursor
    sampled: tuple[SampledToken, ...]
    members: list[int]
    option_logprobs: tuple[tuple[float, ...], ...] = ()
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

    def _waves(self, cohorts: list[SequenceGroup]) -> Iterator[list[SequenceGroup]]:
        """Batched rows each hold a whole state, so only as many replies as fit are written at once."""
        cache = self.predictor.row_cache
        if not cache or not cohorts or self.importance_cap:
            yield cohorts
            return
        most = cache.rows_that_fit(max(len(cohort.prompt) + cohort.grammar.longest for cohort in cohorts))
        wave: list[SequenceGroup] = []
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
        cohorts: Sequence[SequenceGroup],
        requests: Sequence[Request],
        settings: SamplingConfig,
        greedy: bool,
    ) -> list[SequenceGroup]:
        queries = [
            Query(prompt + cursor.reply, cursor.allowed, settings.temperature) for prompt, _, cursor, *_ in cohorts
        ]
        extended: list[SequenceGroup] = []
        writing: list[SequenceGroup] = []
        drawn = []
        for indices, block in self.predictor.blocks(adapter, queries):
            chosen = [cohorts[index] for index in indices]
            if isinstance(block, list):
                for cohort, row in zip(chosen, block, strict=True):
                    extended += split(cohort, row if greedy else truncated(row, settings), requests, greedy)
            else:
                writing += chosen
                uniforms = None if greedy else [_uniforms(cohort, requests) for cohort in chosen]
                drawn.append(sample_batch(block if greedy else truncated(block, settings), uniforms))
        rows = (row for part in to_host(drawn) for row in part.tolist())
        for cohort, (tokens, logprobs) in zip(writing, rows, strict=True):
            copies = len(cohort.members) if greedy else 1
            extended += _regrouped(cohort, zip(map(int, tokens * copies), logprobs * copies, strict=True))
        return extended

    def forget(self, keep: Collection[str] = ()) -> None:
        """Release what is held for every adapter version but those in `keep`."""
        self.predictor.forget(keep)

    def close(self) -> None:
        """Release what is held outside this process."""

    def _first_cohorts(self, requests: Sequence[Request], settings: SamplingConfig) -> list[SequenceGroup]:
        model = self.predictor.model
        alike = defaultdict(list)
        for index, request in enumerate(requests):
            alike[request.prompt, request.form].append(index)
        by_form = {form: Grammar(model.chat, form, settings) for form in {form for _, form in alike}}
        grammars = {(prompt, form): by_form[form].after(prompt) for prompt, form in alike}
        if any(model.overflow(prompt, grammar.longest) for (prompt, _), grammar in grammars.items()):
            model.check_all_fit((prompt, grammars[prompt, form].longest) for prompt, form, *_ in requests)
        return [
            SequenceGroup(prompt, grammar, grammar.begin(prompt), (), alike[prompt, form])
            for (prompt, form), grammar in grammars.items()
        ]

    def score(
        self, adapter: Adapter, traces: Sequence[Trace], settings: SamplingConfig | None = None
    ) -> list[list[float]]:
        model, distinct = self.predictor.model, list(dict.fromkeys(traces))
        model.check_all_fit((trace.prompt, len(trace.reply)) for trace in traces)
        if settings and settings.truncates:
            long = []
        else:  # a query for each token would hold its whole context
            cached = self.predictor.cache or self.predictor.row_cache
            long = [trace for trace in distinct if len(trace.sampled) > (_MOST_QUERIES if cached else 0)]
        with model.in_use:
            scores = dict(zip(long, logprobs_of(model, adapter, long), strict=True))
            scores |= self._score_by_queries(adapter, [trace for trace in distinct if trace not in scores], settings)
        return [scores[trace] for trace in traces]

    def _score_by_queries(
        self, adapter: Adapter, traces: Sequence[Trace], settings: SamplingConfig | None
    ) -> dict[Trace, list[float]]:
        """Short replies go through the memo and the cache, which the choices of a game keep hitting."""
        places = [(trace, draw) for trace in traces for draw in trace.sampled]
        queries = [Query(t.prompt + t.reply[: draw.offset], draw.allowed, t.temperature) for t, draw in places]
        columns = [column_of(draw.allowed, trace.reply[draw.offset]) for trace, draw in places]
        found: dict[int, float] = {}
        waiting, picked = [], []
        for indices, block in self.predictor.blocks(adapter, queries):
            if isinstance(block, list):
                for index, row in zip(indices, block, strict=True):
                    found[index] = (truncated(row, settings) if settings else row)[columns[index]]
            else:
                rows = truncated(block, settings) if settings else block
                waiting += indices
                picked.append(rows[list(range(len(indices))), [columns[index] for index in indices]])
        found |= zip(waiting, torch.cat(picked).tolist() if picked else (), strict=True)
        in_order = (found[index] for index in range(len(places)))
        return {trace: [next(in_order) for _ in trace.sampled] for trace in traces}


def split(
    cohort: SequenceGroup, distribution: Distribution, requests: Sequence[Request], greedy: bool
) -> list[SequenceGroup]:
    """Draw each member's next token, and regroup by token."""
    row = distribution if isinstance(distribution, list) else distribution.tolist()
    if isinstance(distribution, list) and isinstance(cohort.grammar.form, Choice):
        cohort = cohort._replace(option_logprobs=(*cohort.option_logprobs, tuple(row)))
    columns = sample_listed(row, None if greedy else _uniforms(cohort, requests), len(cohort.members))
    return _regrouped(cohort, ((column, row[column]) for column in columns))


def _uniforms(cohort: SequenceGroup, requests: Sequence[Request]) -> list[float]:
    return [uniform(requests[member].seed, len(cohort.sampled)) for member in cohort.members]


def _regrouped(cohort: SequenceGroup, drawn: Iterable[tuple[int, float]]) -> list[SequenceGroup]:
    """`drawn` has a column and its log-probability for each member, and may go on with padding."""
    prompt, grammar, cursor, draws, members, option_logprobs = cohort
    alike = defaultdict(list)
    for member, pair in zip(members, drawn, strict=False):
        alike[pair].append(member)
    cohorts = []
    for (column, logprob), sharers in alike.items():
        if not math.isfinite(logprob):  # one bad logit spoils the whole normalised row
            raise SelfplayError("the model's probabilities are not finite; lower the learning rate or use float32")
        token = cursor.allowed[column] if isinstance(cursor.allowed, tuple) else column
        draw = SampledToken(len(cursor.reply), cursor.allowed, logprob)
        cohorts.append(
            SequenceGroup(prompt, grammar, grammar.advance(cursor, token), (*draws, draw), sharers, option_logprobs)
        )
    return cohorts
