"""Wraps a `LivePolicy` as an lm-eval model."""

from collections import defaultdict
from typing import Any

from lm_eval.api.model import TemplateLM
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from selfplay.config.sections import one_or_several
from selfplay.core.decision import Messages
from selfplay.evaluation.hooks.live import LivePolicy

_DEFAULT_CONTEXT, _DEFAULT_REPLY = 2048, 256  # as in the harness's Hugging Face model


class HarnessModel(TemplateLM):
    def __init__(self, policy: LivePolicy, templated: bool) -> None:
        super().__init__()
        self._policy, self._templated, self.tokenizer = policy, templated, policy.tokenizer
        self._context = policy.context_length or _DEFAULT_CONTEXT

    @property
    def eot_token_id(self) -> int:
        return self.tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id

    @property
    def tokenizer_name(self) -> str:
        return self.tokenizer.name_or_path

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        add = not self._templated if add_special_tokens is None else add_special_tokens
        return self.tokenizer.encode(string, add_special_tokens=add, verbose=False)

    def apply_chat_template(self, chat_history: Messages, add_generation_prompt: bool = True) -> str:
        return self.tokenizer.apply_chat_template(
            chat_history,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
        )

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = True) -> list[tuple[float, bool]]:
        return super().loglikelihood(requests, disable_tqdm)

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[Any]:
        pairs = [(self._truncated(prompt, len(continuation) - 1), continuation) for _, prompt, continuation in requests]
        return self._policy.score_tokens(pairs)

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = True) -> list[float]:
        windows = [
            (index, make_disjoint_window(window))
            for index, request in enumerate(requests)
            for window in get_rolling_token_windows(
                self.tok_encode(request.args[0]), self.prefix_token_id, self._context, context_len=1
            )
        ]
        totals = [0.0] * len(requests)
        for (index, _), score in zip(windows, self._policy.score_tokens([pair for _, pair in windows]), strict=True):
            totals[index] += score.logprob
        return totals

    def generate_until(self, requests: list[Any], disable_tqdm: bool = True) -> list[str]:
        by_settings = defaultdict(list)
        for index, (_, options) in enumerate(request.args for request in requests):
            stops = tuple(one_or_several(options.get("until") or ()))
            limit = options.get("max_gen_toks") or options.get("max_new_tokens") or _DEFAULT_REPLY
            temperature = options.get("temperature", 1.0) if options.get("do_sample") else 0.0
            by_settings[int(limit), float(temperature), stops].append(index)
        replies: dict[int, str] = {}
        for (limit, temperature, until), indices in by_settings.items():
            prompts = [self._truncated(self.tok_encode(requests[index].args[0]), limit + 1) for index in indices]
            replies.update(zip(indices, self._policy.generate_tokens(prompts, limit, temperature, until), strict=True))
        return [replies[index] for index in range(len(requests))]

    def _truncated(self, prompt: list[int], reply_tokens: int) -> list[int]:
        """Cut a prompt from the left until the reply fits, as the harness's own models do."""
        return prompt[-max(1, self._context - reply_tokens) :] or [self.prefix_token_id]
