"""`LivePolicy`, through which a hook generates and scores text with the adapter being trained."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from selfplay.config.sections import SamplingConfig, one_or_several
from selfplay.core.decision import Decision, Messages
from selfplay.core.episode import Ids, Reply, TokenSet
from selfplay.core.forms import Text
from selfplay.core.schemas import Json
from selfplay.core.seeds import derive
from selfplay.core.tools import Tools, Utterance

if TYPE_CHECKING:
    from selfplay.lm.chat import ChatEncoder
    from selfplay.lm.lora.adapters import Adapter
    from selfplay.lm.model import LanguageModel
    from selfplay.lm.sampling.sampler import LocalSampler

Prompt = str | Messages

_TOKENS_BETWEEN_STOP_CHECKS = 16
_TOKENS_SCORED_AT_ONCE = 1024


class GenerationJob(NamedTuple):
    prompt: Ids
    seed: int
    max_tokens: int
    temperature: float
    stop: tuple[str, ...] = ()


class TurnJob(NamedTuple):
    messages: Messages
    form: Tools
    seed: int
    max_tokens: int
    temperature: float


class ScoringJob(NamedTuple):
    prompt: Ids
    continuation: Ids


class Score(NamedTuple):
    logprob: float
    is_greedy: bool


class Response(NamedTuple):
    message: Json | None
    """The assistant's, with any `tool_calls`. None if the chat is too long, or the template refuses it."""
    failure: str | None = None
    """Why there is no message, or why it is not all that the model meant: `max_tokens`, or an `unreadable` call."""


class LivePolicy:
    """One policy's adapter as it is now. It is valid only during the hook's call.

    `name` is the policy's, `stage` is `start`, `warm_start`, `round` or `evaluate`, and `round` counts from 1
    (0 before). `folder` is a path in the run folder, which the hook may create for this call's files.
    A prompt is a list of chat messages, or a string that stands for one user message. Pass many at once.
    It may hold earlier calls and results, and `respond` offers tools.
    """

    def __init__(
        self,
        name: str,
        stage: str,
        round_number: int,
        model: "LanguageModel",
        run: Callable[[list[Any]], list[Any]],
        folder: Path,
    ) -> None:
        self.name, self.stage, self.round, self.folder = name, stage, round_number, folder
        self.tokenizer, self.context_length = model.chat.tokenizer, model.context_length
        self._chat, self._run = model.chat, run

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_tokens: int = 64,
        temperature: float = 0.0,
        stop: str | Sequence[str] = (),
        seed: int = 0,
    ) -> list[str]:
        """Return a reply to each prompt, cut before any of `stop`. A temperature of 0 decodes greedily."""
        return self.generate_tokens(self._encode(prompts), max_tokens, temperature, stop, seed)

    def respond(
        self,
        prompts: Sequence[Prompt],
        tools: Sequence[Mapping[str, Any]],
        max_tokens: int = 256,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[Response]:
        """Return each chat's next `message`, with any `tool_calls`, and a `failure` if it is missing or incomplete.

        `tools` are JSON schemas, as `apply_chat_template` takes them. Calls are constrained to them.
        """
        _check_sampling(max_tokens, temperature)
        form, chats = Tools.of(tools, Text()), enumerate(_chats(prompts))
        return self._run([TurnJob(chat, form, derive("hook", seed, i), max_tokens, temperature) for i, chat in chats])

    def score(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
        """Return the log-probability that the answer to each prompt begins with its reply."""
        if isinstance(replies, str) or len(replies) != len(prompts):
            raise ValueError("score needs a list of prompts and a list of as many replies")
        pairs = list(zip(self._encode(prompts), map(self._chat.text, replies), strict=True))
        return [score.logprob for score in self.score_tokens(pairs)]

    def generate_tokens(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: int = 64,
        temperature: float = 0.0,
        stop: str | Sequence[str] = (),
        seed: int = 0,
    ) -> list[str]:
        """Continue token ids, without a chat template."""
        _check_sampling(max_tokens, temperature)
        stops = tuple(filter(None, one_or_several(stop)))
        seeded = ((_ids(prompt), derive("hook", seed, index)) for index, prompt in enumerate(prompts))
        return self._run([GenerationJob(ids, job_seed, max_tokens, temperature, stops) for ids, job_seed in seeded])

    def score_tokens(self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[Score]:
        """Score (prompt, continuation) pairs of token ids, without a chat template."""
        return self._run([ScoringJob(_ids(prompt), tuple(continuation)) for prompt, continuation in pairs])

    def _encode(self, prompts: Sequence[Prompt]) -> list[Ids]:
        return [self._chat.prompt(messages) for messages in _chats(prompts)]


def _chats(prompts: Sequence[Prompt]) -> list[Messages]:
    if isinstance(prompts, str):
        raise TypeError("pass a list of prompts, not one string")
    if not all(isinstance(prompt, str | list | tuple) for prompt in prompts):
        raise TypeError("a prompt is a string or a list of messages. To offer tools, pass them to `respond`")
    return [[{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt for prompt in prompts]


def _check_sampling(max_tokens: int, temperature: float) -> None:
    if max_tokens < 1 or not 0 <= temperature < math.inf:
        raise ValueError(f"max_tokens={max_tokens} must be 1 or more, and temperature={temperature} 0 or more")


def _ids(prompt: Sequence[int]) -> Ids:
    if not len(prompt):
        raise ValueError("a prompt needs at least one token")
    return tuple(prompt)


def answer(sampler: "LocalSampler", adapter: "Adapter", jobs: Sequence[Any], in_flight: int) -> list[Any]:
    """Run this rank's shard of one call, whose jobs are all of one kind and have the same settings."""
    if jobs and isinstance(jobs[0], ScoringJob):
        return _score(sampler, adapter, jobs)
    if jobs and isinstance(jobs[0], TurnJob):
        return _respond(sampler, adapter, jobs)
    batches = (jobs[start : start + in_flight] for start in range(0, len(jobs), in_flight))
    return [text for batch in batches for text in _generate(sampler, adapter, batch)]


def _respond(sampler: "LocalSampler", adapter: "Adapter", jobs: Sequence[TurnJob]) -> list[Response]:
    from selfplay.lm.player import ModelPlayer
    from selfplay.lm.tools.messages import PROBE_CALL
    from selfplay.players.standalone import StandalonePlayer

    chat = sampler.predictor.model.chat
    chat.utterance(Utterance(calls=(PROBE_CALL,)))  # a broken template is an error, not a failure of each chat
    *_, max_tokens, temperature = jobs[0]
    settings = SamplingConfig(temperature=temperature or 1.0, max_tokens=max_tokens)
    player = StandalonePlayer(ModelPlayer("hook", chat, sampler, adapter, settings, not temperature))
    decisions = [Decision(seat, "assistant", job.form, job.messages, list) for seat, job in enumerate(jobs)]
    return [_response(chat, reply) for reply in player.answer(decisions, [job.seed for job in jobs])]


def _response(chat: "ChatEncoder", reply: Reply) -> Response:
    from selfplay.lm.tools.turns import opens_call

    if reply.trace is None:
        return Response(None, f"{'overlong' if reply.overlong else 'refused'}: {reply.failure}")
    said = Utterance.of(reply.text)
    if reply.cut:
        return Response(said.message, "max_tokens")
    if not said.calls and opens_call(chat, reply.trace.reply[reply.trace.answer_start : -1]):
        return Response(said.message, "unreadable")
    return Response(said.message)


def _generate(sampler: "LocalSampler", adapter: "Adapter", jobs: Sequence[GenerationJob]) -> list[str]:
    """Generate completions. The sampler has no stop strings, so with those it runs a few tokens at a time."""
    from selfplay.lm.sampling.sampler import Request

    chat = sampler.predictor.model.chat
    _, _, max_tokens, temperature, stop = jobs[0]
    stride = _TOKENS_BETWEEN_STOP_CHECKS if stop else max_tokens
    replies: list[Ids] = [()] * len(jobs)
    unfinished = list(range(len(jobs)))
    for written in range(0, max_tokens, stride):
        settings = SamplingConfig(temperature=temperature or 1.0, max_tokens=min(stride, max_tokens - written))
        requests = [Request(jobs[i].prompt + replies[i], Text(), derive(jobs[i].seed, written), i) for i in unfinished]
        traces = dict(zip(unfinished, sampler.sample(adapter, requests, settings, not temperature), strict=True))
        for index, trace in traces.items():
            replies[index] += trace.reply[:-1]
        unfinished = [i for i in unfinished if traces[i].cut and not any(s in chat.decode(replies[i]) for s in stop)]
        if not unfinished:
            break
    texts = map(chat.decode, replies)
    return [min((text.partition(mark)[0] for mark in stop), key=len, default=text) for text in texts]


def _score(sampler: "LocalSampler", adapter: "Adapter", jobs: Sequence[ScoringJob]) -> list[Score]:
    from selfplay.lm.sampling.predictor import Predictor, Query

    # Beside vLLM the sampler holds no cache, without which every token would run its whole context.
    predictor = Predictor(sampler.predictor.model) if sampler.importance_cap else sampler.predictor
    for prompt, continuation in jobs:
        sampler.predictor.model.check_fits(prompt, len(continuation) - 1)
    positions = [(index, offset) for index, job in enumerate(jobs) for offset in range(len(job.continuation))]
    logprobs: list[list[float]] = [[] for _ in jobs]
    greedy = [True] * len(jobs)
    for start in range(0, len(positions), _TOKENS_SCORED_AT_ONCE):
        batch = positions[start : start + _TOKENS_SCORED_AT_ONCE]
        queries = [Query(jobs[i].prompt + jobs[i].continuation[:offset], TokenSet.ANY, 1.0) for i, offset in batch]
        for rows, block in predictor.blocks(adapter, queries):
            assert not isinstance(block, list)
            owners = [batch[row][0] for row in rows]
            tokens = [jobs[index].continuation[offset] for index, offset in map(batch.__getitem__, rows)]
            values, argmaxes = block[list(range(len(rows))), tokens].tolist(), block.argmax(1).tolist()
            for index, token, value, best in zip(owners, tokens, values, argmaxes, strict=True):
                logprobs[index].append(value)
                greedy[index] &= best == token
    return [Score(math.fsum(values), is_greedy) for values, is_greedy in zip(logprobs, greedy, strict=True)]
