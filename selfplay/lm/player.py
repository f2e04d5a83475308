"""An adapter on the base model, as a player."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Ids, Reply, SampledToken, TokenSet, Trace
from selfplay.core.forms import Choice, Form, Target
from selfplay.core.tools import Tools, Utterance
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.grammar import Grammar, choice_trie, stop_strings
from selfplay.lm.sampling.sampler import LocalSampler, Request
from selfplay.lm.tools.turns import utterance_of
from selfplay.support.errors import ContextOverflow

T = TypeVar("T")


def _unless_overlong(answer: Callable[[Sequence[T]], list[Reply]], requests: Sequence[T]) -> list[Reply]:
    """Answer the requests that fit the context, and fail the others."""
    try:
        return answer(requests) if requests else []
    except ContextOverflow as overflow:
        failed = {index: Reply("", failure=why, overlong=True) for index, why in overflow.problems.items()}
    fitting = [request for index, request in enumerate(requests) if index not in failed]
    answered = iter(_unless_overlong(answer, fitting))
    return [failed.get(index) or next(answered) for index in range(len(requests))]


@dataclass(frozen=True, eq=False)
class ModelPlayer:
    name: str
    chat: ChatEncoder
    sampler: LocalSampler
    adapter: Adapter
    settings: SamplingConfig
    greedy: bool = False

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        to_sample = [pair for pair in zip(decisions, seeds, strict=True) if not isinstance(pair[0].form, Target)]
        completions = iter(_unless_overlong(self._sample, to_sample))
        targets = [self._target(decision, decision.form) for decision in decisions if isinstance(decision.form, Target)]
        scored = iter(_unless_overlong(self._score, targets))
        return [next(scored if isinstance(decision.form, Target) else completions) for decision in decisions]

    def _score(self, targets: Sequence[Trace]) -> list[Reply]:
        return [Reply(str(fmean(logprobs))) for logprobs in self.sampler.score(self.adapter, targets)]

    def _target(self, decision: Decision, form: Target) -> Trace:
        """Build a trace that scores the target as the start of a reply, at temperature 1 and without reasoning."""
        reply = self.chat.text(form.text)
        sampled = tuple(SampledToken(offset, TokenSet.ANY, 0.0) for offset in range(len(reply)))
        return Trace(self.chat.prompt(decision.messages), reply, sampled, 1.0)

    def _sample(self, asked: Sequence[tuple[Decision, int]]) -> list[Reply]:
        requests = [Request(self.prompt(decision), decision.form, seed, decision.thread) for decision, seed in asked]
        traces = self.sampler.sample(self.adapter, requests, self.settings, self.greedy)
        distinct = {id(trace): (trace, request.form) for trace, request in zip(traces, requests, strict=True)}
        replies = {key: self._reply(trace, form) for key, (trace, form) in distinct.items()}
        return [replies[id(trace)] for trace in traces]

    def prompt(self, decision: Decision) -> Ids:
        tools = decision.form.text if isinstance(decision.form, Tools) else None
        return self.chat.prompt(decision.messages, self.settings.reasoning_tokens > 0, tools)

    def check(self, decision: Decision) -> None:
        """Raise the SelfplayError that would fail a whole batch with this decision in it, or a ContextOverflow."""
        prompt = self.prompt(decision)
        grammar = Grammar(self.chat, decision.form, self.settings).after(prompt)
        self.sampler.predictor.model.check_fits(prompt, grammar.longest)

    def _reply(self, trace: Trace, form: Form) -> Reply:
        """Decode a trace. Reasoning is split off by position, so the game never receives it."""
        answer = trace.reply[trace.answer_start : -1]
        said = utterance_of(self.chat, answer, form) if isinstance(form, Tools) else Utterance(self.chat.decode(answer))
        if not said.calls:
            starts = [start for stop in stop_strings(form) if (start := said.content.find(stop)) >= 0]
            said = Utterance(said.content[: min(starts, default=None)])
        text = said.reply if isinstance(form, Tools) else said.content
        reasoning = self.chat.reasoning_in(trace.reply[: trace.answer_start]) if trace.answer_start else ""
        probabilities = tuple(self._sampled_probabilities(trace, form)) if trace.option_logprobs else ()
        whole = self.chat.decode(trace.reply[:-1], skip_special=True) if trace.answer_start else ""
        return Reply(text, trace, reasoning, probabilities=probabilities, cut=trace.cut, whole=whole)

    def _sampled_probabilities(self, trace: Trace, form: Form) -> Iterator[tuple[tuple[str, ...], float]]:
        """Yield the probability of the sampled option, and of each set of options that branches off its tokens."""
        assert isinstance(form, Choice)
        option_ids = {option: (*self.chat.text(option), self.chat.end_of_turn) for option in form.options}
        left, path_probability = form.options, 1.0
        branch_points = trace.sampled[-len(trace.option_logprobs) :]
        for (offset, allowed, logprob), logprobs in zip(branch_points, trace.option_logprobs, strict=True):
            assert isinstance(allowed, tuple)
            depth = offset - trace.answer_start
            branches = {token: tuple(name for name in left if option_ids[name][depth] == token) for token in allowed}
            left = branches[trace.reply[offset]]
            for options, branch_logprob in zip(branches.values(), logprobs, strict=True):
                if options != left:
                    yield options, path_probability * math.exp(branch_logprob)
            path_probability *= math.exp(logprob)
        yield left, path_probability

    def option_probabilities(self, decisions: Sequence[Decision]) -> list[list[float]] | None:
        """Return the probability of each option of each choice, or None if replies depend on sampled reasoning.

        Unconstrained, only an option's exact spelling counts, so the probabilities sum to less than one.
        """
        forms = [decision.form for decision in decisions if isinstance(decision.form, Choice)]
        if self.settings.reasoning_tokens or len(forms) < len(decisions):
            return None
        traces = [
            self.trace_of(decision, option)
            for decision, form in zip(decisions, forms, strict=True)
            for option in form.options
        ]
        scores = self.sampler.score(self.adapter, traces, self.settings)
        probabilities = (math.exp(sum(logprobs)) for logprobs in scores)
        return [[next(probabilities) for _ in form.options] for form in forms]

    def trace_of(self, decision: Decision, reply: str) -> Trace:
        """Build the trace of a given reply. Text and calls are scored over the whole vocabulary.

        Text is truncated to `max_tokens`, and a turn with calls never is.
        """
        if isinstance(decision.form, Tools):
            said = Utterance.of(reply)
            ids = self.chat.utterance(said)
        else:
            said, ids = Utterance(reply), (*self.chat.text(reply), self.chat.end_of_turn)
        if not isinstance(decision.form, Choice):
            ids = ids if said.calls else ids[: self.settings.max_tokens + 1]
            sampled = [SampledToken(offset, TokenSet.ANY, 0.0) for offset in range(len(ids))]
        elif self.settings.constrained:
            trie = choice_trie(self.chat, decision.form.options)
            allowed = [trie[ids[:offset]] for offset in range(len(ids))]
            sampled = [SampledToken(offset, tokens, 0.0) for offset, tokens in enumerate(allowed) if len(tokens) != 1]
        else:
            choice_trie(self.chat, decision.form.options)  # refuses options that tokenise alike
            sampled = [SampledToken(offset, TokenSet.TEXT, 0.0) for offset in range(len(ids))]
        return Trace(self.prompt(decision), ids, tuple(sampled), self.settings.temperature)
