"""Calls reward functions that were written for TRL's `GRPOTrainer`, with the keywords that it passes."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any

from selfplay.games.conversation.calls import run_calls
from selfplay.games.conversation.parts import Exchange, Function

_TRL_KEYWORDS = {"prompts", "completions", "completion_ids"}


def is_written_for_trl(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters
    only_keywords = [parameter.kind for parameter in parameters.values()] == [inspect.Parameter.VAR_KEYWORD]
    return only_keywords or bool(_TRL_KEYWORDS & parameters.keys())


class TrlFunction(Function):
    """The function is called once for a wave of exchanges, with a list for each keyword."""

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        call = partial(self.function, **self._keywords(exchanges))
        (result,) = run_calls([call], self.seconds, 1, self.asynchronous)
        if not isinstance(result, BaseException):
            result = result.tolist() if hasattr(result, "tolist") else result
            if isinstance(result, list | tuple) and len(result) == len(exchanges):
                return list(result)
            result = ValueError(f"it must return a list with a number for each completion, not {result!r:.60}")
        return [result] * len(exchanges)

    def _keywords(self, exchanges: Sequence[Exchange]) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters
        named = [name for name in parameters if name in exchanges[0].row]  # in whatever letter case
        columns = dict.fromkeys([*named, *(name for exchange in exchanges for name in exchange.row)])
        keywords: dict[str, Any] = {name: [deepcopy(row.get(name)) for row, *_ in exchanges] for name in columns}
        prompts, completions, completion_ids = map(list, zip(*map(_completion, exchanges), strict=True))
        keywords |= {
            "prompts": prompts,
            "completions": completions,
            "completion_ids": completion_ids,
            "trainer_state": SimpleNamespace(global_step=exchanges[0].training_steps),
            **dict.fromkeys(("log_extra", "log_metric"), lambda *_, **__: None),
        }
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return {name: value for name, value in keywords.items() if takes_any or name in parameters}


def _completion(exchange: Exchange) -> tuple[Any, Any, list[int]]:
    """As in TRL, the prompt and the completion are lists of messages if the row's prompt is one, and else strings."""
    opener = exchange.transcript[0]
    said = [said for said in exchange.transcript if said.step.is_speech and said.step.role == opener.step.role]
    token_ids = [token for reply in said for token in reply.token_ids]
    if not isinstance(exchange.row.get(opener.step.prompt.sole_field or ""), list):
        return opener.messages[-1]["content"], said[-1].text, token_ids
    chat = deepcopy([*said[-1].messages, {"role": "assistant", "content": said[-1].text}])
    return chat[: len(opener.messages)], chat[len(opener.messages) :], token_ids
