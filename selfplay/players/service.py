"""Trained policies as what answers a chat server's requests, in batches."""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import NamedTuple

from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.forms import Schema, Text
from selfplay.core.seeds import derive
from selfplay.core.tools import Tools
from selfplay.lm.player import ModelPlayer
from selfplay.players.standalone import MAX_BATCH, StandalonePlayer
from selfplay.serving.requests import ChatRequest, Refusal
from selfplay.support import stops
from selfplay.support.errors import ContextOverflow, SelfplayError, unknown

GATHER_SECONDS = 0.01
"""A batch is held for as long as requests keep coming this close together."""
LEAST_TEMPERATURE = 1e-4
"""Below this, decoding is greedy."""
CHARACTERS_CACHED = 4_000_000
"""The encoder's caches count prompts, whose size a client chooses, so they are emptied after this much text."""


class _Job(NamedTuple):
    policy: str
    request: ChatRequest
    promise: Future[Sequence[Reply]]


class PolicyService:
    """Requests wait in a queue until a thread that calls `answer_next` takes them, and so also while models load."""

    def __init__(self, models: Sequence[str]) -> None:
        self.models, self._characters = models, 0
        self._queue: SimpleQueue[_Job] = SimpleQueue()

    def submit(self, request: ChatRequest) -> Future[Sequence[Reply]]:
        policy = request.model if self.models[1:] else self.models[0]
        if policy not in self.models:
            raise Refusal(unknown("model", policy[:80], self.models), "model_not_found", 404, "model")
        self._queue.put(job := _Job(policy, request, Future()))
        return job.promise

    def answer_next(self, players: Mapping[str, ModelPlayer]) -> None:
        """Answer the requests that are waiting, or return after a moment if there are none."""
        batches: dict[tuple[str, SamplingConfig, bool], list[tuple[_Job, Decision]]] = defaultdict(list)
        for job in self._waiting():
            player = _as_requested(players[job.policy], job.request)
            decision = Decision(0, job.policy, _limited(job.request.form, player), job.request.messages, list)
            if self._can_answer(player, decision, job):
                # Each form has its own limit, so that need not keep requests apart.
                shared = player.settings.model_copy(update={"max_tokens": 1})
                batches[job.policy, shared, player.greedy].append((job, decision))
            self._note_size(job.request, players)
        for (policy, shared, greedy), batch in batches.items():
            longest = max(_limit_of(job.request, players[policy]) for job, _ in batch)
            settings = shared.model_copy(update={"max_tokens": longest})
            self._answer(replace(players[policy], settings=settings, greedy=greedy), batch)

    def _waiting(self) -> list[_Job]:
        jobs: list[_Job] = []
        with suppress(Empty):
            while sum(job.request.n for job in jobs) < MAX_BATCH:
                job = self._queue.get(timeout=GATHER_SECONDS if jobs else stops.POLL_SECONDS)
                if job.promise.set_running_or_notify_cancel():  # or else its client has hung up
                    jobs.append(job)
        return jobs

    @staticmethod
    def _can_answer(player: ModelPlayer, decision: Decision, job: _Job) -> bool:
        """Fail a request alone that would fail its whole batch."""
        try:
            player.check(decision)
        except SelfplayError as error:
            job.promise.set_result([Reply("", failure=str(error), overlong=isinstance(error, ContextOverflow))])
        except Exception as error:
            job.promise.set_exception(error)
        return not job.promise.done()

    def _note_size(self, request: ChatRequest, players: Mapping[str, ModelPlayer]) -> None:
        self._characters += len(repr(request))
        if self._characters > CHARACTERS_CACHED:
            self._characters = 0
            for player in players.values():
                player.chat.forget()

    @staticmethod
    def _answer(player: ModelPlayer, batch: Sequence[tuple[_Job, Decision]]) -> None:
        decisions, seeds = [], []
        for (_, request, _), decision in batch:
            seed = secrets.randbits(63) if request.seed is None else request.seed
            decisions += [decision] * request.n
            seeds += [derive("served", seed, index) for index in range(request.n)]
        try:
            replies = iter(StandalonePlayer(player).answer(decisions, seeds))
        except Exception as error:  # such as running out of memory, which later requests need not
            player.sampler.forget()  # the cache may hold half of a pass
            for job, _ in batch:
                job.promise.set_exception(error)
        else:
            for job, _ in batch:
                job.promise.set_result([next(replies) for _ in range(job.request.n)])


def _limit_of(request: ChatRequest, player: ModelPlayer) -> int:
    return request.form.max_tokens or player.settings.max_tokens


def _limited(form: Text | Schema | Tools, player: ModelPlayer) -> Text | Schema | Tools:
    limit = player.settings.max_tokens
    if not isinstance(form, Tools):
        return replace(form, max_tokens=limit)
    assert isinstance(form.answer, Text | Schema)
    return replace(form, answer=replace(form.answer, max_tokens=limit))


def _as_requested(player: ModelPlayer, request: ChatRequest) -> ModelPlayer:
    """What the request names holds, and the rest is as in the policy's run."""
    settings, form = player.settings, request.form
    temperature = settings.temperature if request.temperature is None else request.temperature
    top_p = settings.top_p if request.top_p is None else request.top_p
    greedy = temperature < LEAST_TEMPERATURE or top_p == 0
    is_free = isinstance(form, Text) or (
        isinstance(form, Tools) and form.calls == "auto" and isinstance(form.answer, Text)
    )
    named: dict[str, float] = {
        "max_tokens": _limit_of(request, player),
        "constrained": settings.constrained or not is_free,
    }
    if not greedy:
        named |= {"temperature": temperature, "top_p": top_p}
    return replace(player, settings=settings.model_copy(update=named), greedy=greedy)
