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
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.grammar import choice_trie
from selfplay.lm.sampling.sampler import Request, Sampler
from selfplay.support.errors import ContextOverflow

T = TypeVar("T")


def _fitting(answer: Callable[[Sequence[T]], list[Reply]], questions: Sequence[T]) -> list[Reply]:
    """Answer the questions that fit the context, and fail the others."""
    try:
        return answer(questions) if questions else []
    except ContextOverflow as overflow:
        failed = {index: Reply("", failure=why, overlong=True) for index, why in overflow.problems.items()}
    answered = iter(_fitting(answer, [question for index, question in enumerate(questions) if index not in failed]))
    return [failed.get(index) or next(answered) for index in range(len(questions))]


def _is_forced(draw: SampledToken) -> bool:
    return isinstance(draw.allowed, tuple) and len(draw.allowed) == 1


@dataclass(frozen=True, eq=False)
class ModelPlayer:
    name: str
    chat: ChatEncoder
    sampler: Sampler
    adapter: Adapter
    settings: SamplingConfig
    greedy: bool = False

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        asked = list(zip(decisions, seeds, strict=True))
        spoken = iter(_fitting(self._sample, [pair for pair in asked if not isinstance(pair[0].form, Target)]))
        targets = [self._target(d, d.form) for d in decisions if isinstance(d.form, Target)]
        scored = iter(_fitting(self._score, targets))
        return [next(scored if isinstance(decision.form, Target) else spoken) for decision in decisions]

    def _score(self, targets: Sequence[Trace]) -> list[Reply]:
        return [Reply(str(fmean(logprobs))) for logprobs in self.sampler.score(self.adapter, targets)]

    def _target(self, decision: Decision, form: Target) -> Trace:
        """The target opens a reply, and is scored at temperature 1 with no reasoning before it."""
        reply = self.chat.text(form.text)
        draws = tuple(SampledToken(offset, TokenSet.ANY, 0.0) for offset in range(len(reply)))
        return Trace(self.chat.prompt(decision.messages), reply, draws, 1.0)

    def _sample(self, asked: Sequence[tuple[Decision, int]]) -> list[Reply]:
        requests = [Request(self.prompt(decision), decision.form, seed, decision.thread) for decision, seed in asked]
        traces = self.sampler.sample(self.adapter, requests, self.settings, self.greedy)
        distinct = {id(trace): (trace, request.form) for trace, request in zip(traces, requests, strict=True)}
        replies = {key: self._reply(trace, form) for key, (trace, form) in distinct.items()}
        return [replies[id(trace)] for trace in traces]

    def prompt(self, decision: Decision) -> Ids:
        return self.chat.prompt(decision.messages, self.settings.reasoning_tokens > 0)

    def _reply(self, trace: Trace, form: Form) -> Reply:
        """Reasoning is split off by position, so the game never receives it."""
        text = self.chat.decode(trace.reply[trace.answer_start : -1])
        reasoning = self.chat.reasoning_in(trace.reply[: trace.answer_start]) if trace.answer_start else ""
        probabilities = tuple(self._chances(trace, form)) if trace.option_logprobs else ()
        whole = self.chat.decode(trace.reply[:-1], skip_special=True) if trace.answer_start else ""
        return Reply(text, trace, reasoning, probabilities=probabilities, cut=trace.cut, whole=whole)

    def _chances(self, trace: Trace, form: Form) -> Iterator[tuple[tuple[str, ...], float]]:
        assert isinstance(form, Choice)
        spellings = {option: (*self.chat.text(option), self.chat.end_of_turn) for option in form.options}
        left, reached = form.options, 1.0
        for (offset, allowed, logprob), logprobs in zip(
            trace.sampled[-len(trace.option_logprobs) :], trace.option_logprobs, strict=True
        ):
            assert isinstance(allowed, tuple)
            place = offset - trace.answer_start
            branches = {token: tuple(name for name in left if spellings[name][place] == token) for token in allowed}
            left = branches[trace.reply[offset]]
            for options, branch_logprob in zip(branches.values(), logprobs, strict=True):
                if options != left:
                    yield options, reached * math.exp(branch_logprob)
            reached *= math.exp(logprob)
        yield left, reached

    def option_probabilities(self, decisions: Sequence[Decision]) -> list[list[float]] | None:
        """Return the probability of each option of each choice, or None if replies depend on sampled reasoning.

        Unconstrained, only an option's exact spelling counts, so the chances sum to less than one.
        """
        forms = [decision.form for decision in decisions if isinstance(decision.form, Choice)]
        if self.settings.reasoning_tokens or len(forms) < len(decisions):
            return None
        traces = [
            self.trace_of(decision, option)
            for decision, form in zip(decisions, forms, strict=True)
            for option in form.options
        ]
        probabilities = (
            math.exp(sum(logprobs)) for logprobs in self.sampler.score(self.adapter, traces, self.settings)
        )
        return [[next(probabilities) for _ in form.options] for form in forms]

    def trace_of(self, decision: Decision, reply: str) -> Trace:
        """Text is cut to the policy's own reply limit, and is learnt against the whole vocabulary."""
        if isinstance(decision.form, Choice):
            trace = self._spelling(self.prompt(decision), decision.form, reply)
            return trace._replace(sampled=tuple(draw for draw in trace.sampled if not _is_forced(draw)))
        ids = (*self.chat.text(reply), self.chat.end_of_turn)[: self.settings.max_tokens + 1]
        draws = tuple(SampledToken(offset, TokenSet.ANY, 0.0) for offset in range(len(ids)))
        return Trace(self.prompt(decision), ids, draws, self.settings.temperature)

    def _spelling(self, prompt: Ids, form: Choice, option: str) -> Trace:
        reply, trie = (*self.chat.text(option), self.chat.end_of_turn), choice_trie(self.chat, form.options)
        draws = tuple(
            SampledToken(offset, trie[reply[:offset]] if self.settings.constrained else TokenSet.TEXT, 0.0)
            for offset in range(len(reply))
        )
        return Trace(prompt, reply, draws, self.settings.temperature)
