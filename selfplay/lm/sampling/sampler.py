"""The in-process sampler, which vLLM's extends: prompt ids in, sampled ids and log-probabilities out."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import Ids, SampledToken, Trace
from selfplay.core.forms import Choice, Form
from selfplay.core.seeds import uniform
from selfplay.lm.head import column_of
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.categorical import sample_batch, sample_listed, truncated
from selfplay.lm.sampling.grammar import Cursor, Grammar
from selfplay.lm.sampling.predictor import Predictor, Query, to_host
from selfplay.lm.scoring import logprobs_of
from selfplay.support.errors import SelfplayError

_MAX_QUERIES = 8


class Request(NamedTuple):
    prompt: Ids
    form: Form
    seed: int
    thread: int = 0
    """The same for all of a seat's turns, so that they go to the server that has their prefix cached."""


class SequenceGroup(NamedTuple):
    """Requests with the same prompt and the same completion so far, which are computed once."""

    prompt: Ids
    grammar: Grammar
    cursor: Cursor
    sampled: tuple[SampledToken, ...]
    members: list[int]
    option_logprobs: tuple[tuple[float, ...], ...] = ()


Groups = list[SequenceGroup]


class LocalSampler:
    """Samples in this process, ignoring the checkpoint's generation config."""

    importance_cap: float | None = None
    """Set by a sampler whose probabilities are not the trainer's."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]:
        traces: dict[int, Trace] = {}
        for groups in self._waves(self._initial_groups(requests, settings)):
            while groups:
                for prompt, _, (reply, allowed, start, cut), tokens, members, options in groups:
                    if not allowed:
                        trace = Trace(prompt, reply, tokens, settings.temperature, adapter.version, cut, start, options)
                        traces.update(dict.fromkeys(members, trace))
                running = [group for group in groups if group.cursor.allowed]
                groups = self._step(adapter, running, requests, settings, greedy)
        return [traces[index] for index in range(len(requests))]

    def _waves(self, groups: Groups) -> Iterator[Groups]:
        """Split the groups into batches that fit the row cache, in which each row holds a whole state."""
        cache = self.predictor.row_cache
        if not cache or not groups:
            yield groups
            return
        max_rows = cache.rows_that_fit(max(len(group.prompt) + group.grammar.longest for group in groups))
        wave: Groups = []
        rows = 0
        for group in sorted(groups, key=lambda group: group.prompt):
            # The members of a choice rarely differ for more than a token.
            is_choice = isinstance(group.cursor.allowed, tuple) and not group.grammar.follows_schema
            size = len(group.members) if is_choice else 1
            for start in range(0, len(group.members), size * max_rows):
                members = group.members[start : start + size * max_rows]
                if rows + len(members) // size > max_rows:
                    yield wave
                    wave, rows = [], 0
                wave.append(group._replace(members=members))
                rows += len(members) // size
        yield wave

    def _step(
        self, adapter: Adapter, groups: Groups, requests: Sequence[Request], settings: SamplingConfig, greedy: bool
    ) -> Groups:
        queries = [
            Query(prompt + cursor.reply, cursor.allowed, settings.temperature) for prompt, _, cursor, *_ in groups
        ]
        extended: Groups = []
        on_device: Groups = []
        samples = []
        for indices, block in self.predictor.blocks(adapter, queries):
            block_groups = [groups[index] for index in indices]
            if isinstance(block, list):
                for group, row in zip(block_groups, block, strict=True):
                    extended += split(group, row if greedy else truncated(row, settings), requests, greedy)
            else:
                on_device += block_groups
                uniforms = None if greedy else [_uniforms(group, requests) for group in block_groups]
                samples.append(sample_batch(block if greedy else truncated(block, settings), uniforms))
        rows = (row for part in to_host(samples) for row in part.tolist())
        for group, (tokens, logprobs) in zip(on_device, rows, strict=True):
            copies = len(group.members) if greedy else 1
            extended += _regrouped(group, zip(map(int, tokens * copies), logprobs * copies, strict=True))
        return extended

    def forget(self, keep: Collection[str] = ()) -> None:
        """Release what is held for every adapter version but those in `keep`."""
        self.predictor.forget(keep)

    def close(self) -> None:
        """Release what is held outside this process."""

    def _initial_groups(self, requests: Sequence[Request], settings: SamplingConfig) -> Groups:
        model = self.predictor.model
        members = defaultdict(list)
        for index, request in enumerate(requests):
            members[request.prompt, request.form].append(index)
        by_form = {form: Grammar(model.chat, form, settings) for form in {form for _, form in members}}
        grammars = {(prompt, form): by_form[form].after(prompt) for prompt, form in members}
        if any(model.overflow(prompt, grammar.longest) for (prompt, _), grammar in grammars.items()):
            model.check_all_fit((prompt, grammars[prompt, form].longest) for prompt, form, *_ in requests)
        return [
            SequenceGroup(prompt, grammar, grammar.begin(prompt), (), members[prompt, form])
            for (prompt, form), grammar in grammars.items()
        ]

    def score(
        self, adapter: Adapter, traces: Sequence[Trace], settings: SamplingConfig | None = None
    ) -> list[list[float]]:
        """Return the log-probability of each trace's sampled tokens, after any top-k and top-p of `settings`."""
        model, distinct = self.predictor.model, list(dict.fromkeys(traces))
        model.check_all_fit((trace.prompt, len(trace.reply)) for trace in traces)
        if settings and settings.truncates:
            long = []
        else:  # a query for each token would hold its whole context
            cached = self.predictor.cache or self.predictor.row_cache
            long = [trace for trace in distinct if len(trace.sampled) > (_MAX_QUERIES if cached else 0)]
        with model.in_use:
            scores = dict(zip(long, logprobs_of(model, adapter, long), strict=True))
            scores |= self._score_by_queries(adapter, [trace for trace in distinct if trace not in scores], settings)
        return [scores[trace] for trace in traces]

    def _score_by_queries(
        self, adapter: Adapter, traces: Sequence[Trace], settings: SamplingConfig | None
    ) -> dict[Trace, list[float]]:
        """Score short replies token by token, through the memo and the KV cache that a game's choices keep hitting."""
        queries, columns = [], []
        for trace in traces:
            for offset, allowed, _ in trace.sampled:
                queries.append(Query(trace.prompt + trace.reply[:offset], allowed, trace.temperature))
                columns.append(column_of(allowed, trace.reply[offset]))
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
        in_order = (found[index] for index in range(len(queries)))
        return {trace: [next(in_order) for _ in trace.sampled] for trace in traces}


def split(group: SequenceGroup, row: list[float], requests: Sequence[Request], greedy: bool) -> Groups:
    """Sample each member's next token from `row`, the allowed tokens' log-probabilities, and regroup by token."""
    if isinstance(group.grammar.form, Choice):
        group = group._replace(option_logprobs=(*group.option_logprobs, tuple(row)))
    columns = sample_listed(row, None if greedy else _uniforms(group, requests), len(group.members))
    return _regrouped(group, ((column, row[column]) for column in columns))


def _uniforms(group: SequenceGroup, requests: Sequence[Request]) -> list[float]:
    return [uniform(requests[member].seed, len(group.sampled)) for member in group.members]


def _regrouped(group: SequenceGroup, samples: Iterable[tuple[int, float]]) -> Groups:
    """Group the members by token. `samples` has a column and log-probability for each, and may be padded."""
    prompt, grammar, cursor, sampled, members, option_logprobs = group
    members_by_token = defaultdict(list)
    for member, pair in zip(members, samples, strict=False):
        members_by_token[pair].append(member)
    groups = []
    for (column, logprob), same in members_by_token.items():
        if not math.isfinite(logprob):  # one bad logit spoils the whole normalised row
            raise SelfplayError("the model's probabilities are not finite; lower the learning rate or use float32")
        token = cursor.allowed[column] if isinstance(cursor.allowed, tuple) else column
        with_token = (*sampled, SampledToken(len(cursor.reply), cursor.allowed, logprob))
        groups.append(SequenceGroup(prompt, grammar, grammar.advance(cursor, token), with_token, same, option_logprobs))
    return groups
