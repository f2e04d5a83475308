"""Samples through vLLM. The grammar runs in this process, so traces are the same as the local sampler's."""

from collections.abc import Collection, Sequence
from functools import cached_property
from threading import Lock
from typing import Any

import torch

from selfplay.config.sections import SamplerConfig, SamplingConfig
from selfplay.core.episode import Ids, SampledToken, TokenSet, Trace
from selfplay.core.forms import Schema
from selfplay.core.seeds import nth
from selfplay.core.tools import Tools
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.categorical import truncated
from selfplay.lm.sampling.grammar import Grammar, allows
from selfplay.lm.sampling.predictor import Predictor
from selfplay.lm.sampling.sampler import Groups, LocalSampler, Request, SequenceGroup, split
from selfplay.lm.sampling.schema import grammar_of
from selfplay.lm.sampling.vllm.servers import Servers, TooLong
from selfplay.support.errors import ContextOverflow, SelfplayError
from selfplay.support.threads import DaemonPool

MAX_BIASED_TOKENS = 1024  # vLLM's limit
WRONG_MODE = (
    "its log-probabilities are not those that it samples from; start it with --logprobs-mode processed_logprobs"
)
_ATTEMPTS = 4
# Left out, each of these would be taken from the checkpoint's generation config.
_NEUTRAL_PARAMS = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


def _options(group: SequenceGroup) -> Ids:
    """Return the tokens among which a choice branches next; none for text, JSON and calls."""
    allowed = group.cursor.allowed
    return allowed if isinstance(allowed, tuple) and not group.grammar.follows_schema else ()


class VllmSampler(LocalSampler):
    """Samples on the servers, and scores with the trainer's own model."""

    def __init__(self, predictor: Predictor, settings: SamplerConfig) -> None:
        super().__init__(predictor)
        model = predictor.model
        predictor.cache = predictor.row_cache = None  # the servers keep the keys and values
        self.servers = Servers(settings, model.config.name, model.layer_names)
        self.importance_cap = settings.importance_cap
        self._pool = DaemonPool(settings.concurrency)
        self._grammar_lock = Lock()  # requests share a grammar, whose matchers take one thread at a time
        self._used: set[str] = set()

    @cached_property
    def _banned(self) -> dict[TokenSet, list[int]]:
        return {kind: mask.nonzero()[:, 0].tolist() for kind, mask in self.predictor.model.masks.items()}

    def keep_to_servers_context(self) -> bool:
        """Shorten the model's context to the servers', and return whether that changed it."""
        model, limit = self.predictor.model, self.servers.context_length
        if not limit or (model.context_length and model.context_length <= limit):
            return False
        model.context_length = limit
        return True

    def sample(
        self, adapter: Adapter, requests: Sequence[Request], settings: SamplingConfig, greedy: bool = False
    ) -> list[Trace]:
        self.keep_to_servers_context()
        try:
            return super().sample(adapter, requests, settings, greedy)
        except TooLong:
            if not self.keep_to_servers_context():
                raise
            return self.sample(adapter, requests, settings, greedy)  # which now names all that do not fit
        except ContextOverflow as overflow:
            if self.predictor.model.context_length != self.servers.context_length:
                raise
            note = "That is vLLM's --max-model-len."
            raise ContextOverflow({index: f"{why} {note}" for index, why in overflow.problems.items()}) from None

    def choice_logprobs(
        self, adapter: Adapter, context: Ids, tokens: Ids, temperature: float, thread: int, only: str | None = None
    ) -> list[float]:
        """Return the server's log-probabilities of a choice's next tokens, to sample from in this process."""
        body = {"prompt": context, "max_tokens": 1, "temperature": temperature, "logprobs": len(tokens)}
        body |= {"allowed_token_ids": tokens, "return_tokens_as_token_ids": True}
        (top,) = self.servers.complete(adapter, _NEUTRAL_PARAMS | body, thread, only)["logprobs"]["top_logprobs"]
        values = torch.tensor([top.get(f"token_id:{token}", -9999.0) for token in tokens], dtype=torch.float64)
        if abs(float(values.logsumexp(0))) > 0.05:
            raise SelfplayError(f"{only or 'a vLLM server'}: {WRONG_MODE}")
        return values.log_softmax(0).tolist()

    def _step(
        self, adapter: Adapter, groups: Groups, requests: Sequence[Request], settings: SamplingConfig, greedy: bool
    ) -> Groups:
        def extend(group: SequenceGroup) -> Groups:
            request, cursor = requests[group.members[0]], group.cursor
            if options := _options(group):
                context = group.prompt + cursor.reply
                logprobs = self.choice_logprobs(adapter, context, options, settings.temperature, request.thread)
                return split(group, logprobs if greedy else truncated(logprobs, settings), requests, greedy)
            params = {"temperature": 0.0} if greedy else settings.model_dump(include={"temperature", "top_k", "top_p"})
            return [self._generate(adapter, group, request, params)]

        def one_per_request(group: SequenceGroup) -> Groups:
            shared = greedy or _options(group)
            return [group] if shared else [group._replace(members=[member]) for member in group.members]

        self._used.add(adapter.version)
        pending = [part for group in groups for part in one_per_request(group)]
        return [part for parts in self._pool.map(extend, pending) for part in parts]

    def _generate(
        self, adapter: Adapter, group: SequenceGroup, request: Request, params: dict[str, Any]
    ) -> SequenceGroup:
        """Generate the rest of the reasoning, or the whole answer, in one request."""
        prompt, grammar, cursor, *_ = group
        body = params | {"logprobs": 0, "return_token_ids": True}
        body |= self._constraints(grammar, reasoning=cursor.allowed is TokenSet.REASONING)
        start = cursor.answer_start if "structured_outputs" in body else len(cursor.reply)
        body["prompt"] = prompt + cursor.reply[:start]
        body["max_tokens"] = grammar.room(cursor) + len(cursor.reply) - start
        for attempt in range(_ATTEMPTS):
            seed = nth(request.seed, _ATTEMPTS * len(group.sampled) + attempt) >> 1
            choice = self.servers.complete(adapter, _NEUTRAL_PARAMS | body | {"seed": seed}, request.thread)
            with self._grammar_lock:
                if extended := self._follow(group, start, choice["token_ids"], choice["logprobs"]["token_logprobs"]):
                    return extended
        raise SelfplayError(
            "a vLLM server keeps giving tokens that the reply's form does not allow. Start it with "
            """--structured-outputs-config '{"backend":"guidance","disable_any_whitespace":true}'"""
        )

    def _constraints(self, grammar: Grammar, reasoning: bool) -> dict[str, Any]:
        """Return the parameters with which a server keeps to the grammar's masks."""
        chat, form = self.predictor.model.chat, grammar.form
        banned = self._banned[TokenSet.TEXT]
        body: dict[str, Any] = {"stop_token_ids": sorted(chat.stop_tokens)}
        if reasoning:
            banned, body["stop_token_ids"] = self._banned[TokenSet.REASONING], [chat.think_close[-1]]
        elif isinstance(form, Tools):  # stop strings do not apply inside a call, so only `_follow` looks for them
            banned = [token for token in banned if token not in chat.call_format.tokens.values()]
            if grammar.follows_schema:
                body["structured_outputs"] = {"grammar": grammar_of(chat, form, chat.tokenizer.eos_token_id)}
        elif isinstance(form, Schema) and grammar.follows_schema:
            body["structured_outputs"] = {"json": form.text}
        elif grammar.stop_strings:
            body["stop"] = list(grammar.stop_strings)
        return body | {"logit_bias": {str(token): -100 for token in banned[:MAX_BIASED_TOKENS]}}

    def _follow(
        self, group: SequenceGroup, start: int, tokens: Sequence[int], logprobs: Sequence[float]
    ) -> SequenceGroup | None:
        """Advance the grammar over the server's tokens. Return None if one is not allowed."""
        cursor, sampled = group.cursor, group.sampled
        reasoning = cursor.allowed is TokenSet.REASONING
        for offset, (token, logprob) in enumerate(zip(tokens, logprobs, strict=True), start=start):
            if not cursor.allowed or reasoning != (cursor.allowed is TokenSet.REASONING):
                break
            if offset < len(cursor.reply):  # forced
                if token != cursor.reply[offset]:
                    return None
            elif self._allows(cursor.allowed, token):
                sampled += (SampledToken(offset, cursor.allowed, logprob),)
                cursor = group.grammar.advance(cursor, token)
            else:
                return None
        if sampled == group.sampled or (not reasoning and group.grammar.follows_schema and cursor.allowed):
            return None  # no progress, or unfinished JSON
        return group._replace(cursor=cursor, sampled=sampled)

    def _allows(self, allowed: Ids | TokenSet | bytes, token: int) -> bool:
        return token not in self._banned[allowed] if isinstance(allowed, TokenSet) else allows(allowed, token)

    def forget(self, keep: Collection[str] = ()) -> None:
        """Unload adapters, except those used since the last call: a league's opponent soon plays again."""
        super().forget(keep)
        self.servers.unload_all_but({*keep, *self._used})
        self._used = set()

    def close(self) -> None:
        self._pool.shutdown()
        self.servers.close()
