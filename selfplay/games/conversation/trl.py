"""Calls reward functions that were written for TRL's `GRPOTrainer`, with the keywords that it passes."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from selfplay.core.decision import Messages, prefill_of
from selfplay.data.rows import Row
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.parts import BatchFunction, Exchange, PartOptions, accepted, required
from selfplay.games.conversation.script import Said, speech_of
from selfplay.support.errors import SelfplayError, unknown

_OWN_KEYWORDS = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")
_NOT_PASSED = ("prompt", "completion", "completion_ids")


class TrlFunction(BatchFunction):
    sees_reasoning = sees_calls = True

    def __init__(
        self, key: str, label: str, options: PartOptions, function: Callable[..., Any], settings: ConversationOptions
    ) -> None:
        super().__init__(key, label, options, function, settings)
        self._own_keywords = (*_OWN_KEYWORDS, *(("environments", "messages") if settings.tool_specs() else ()))

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        """An instance that only its own thread may use is scored there, in a batch of one."""
        if accepted(self.function, {"environments": None}) and any(
            e.home and e.home.is_thread_bound for e in exchanges
        ):
            return [value for exchange in exchanges for value in BatchFunction.values(self, [exchange])]
        return super().values(exchanges)

    def fit(self, rows: Sequence[Row]) -> None:
        for name in required(self.function):
            if rows and name not in self._own_keywords and not any(name in row for row in rows):
                raise SelfplayError(f"{self.key}: {self.label} takes an {unknown('column', name, rows[0].columns)}")

    def _call_on(self, exchanges: Sequence[Exchange]) -> Any:
        rows, parameters = [exchange.row for exchange in exchanges], inspect.signature(self.function).parameters
        columns = [row.columns for row in rows]
        names = dict.fromkeys(name for fields in columns for name in fields if name not in _NOT_PASSED)
        keywords: dict[str, Any] = {name: [fields.get(name) for fields in columns] for name in names}
        for name in parameters.keys() - keywords.keys():  # in another letter case, or added by the preset
            if any(name in row for row in rows):
                keywords[name] = [row.get(name) for row in rows]
        prompts, completions, completion_ids = map(list, zip(*map(_completion, exchanges), strict=True))
        keywords |= {"prompts": prompts, "completions": completions, "completion_ids": completion_ids}
        keywords = deepcopy(keywords) | dict.fromkeys(("log_extra", "log_metric"), lambda *_, **__: None)
        for exchange, completion, given in zip(exchanges, completions, keywords["completions"], strict=True):
            _restore_results(exchange, completion, given)
        if accepted(self.function, {"trainer_state": None}):
            from transformers import TrainerState

            first = exchanges[0]
            keywords["trainer_state"] = TrainerState(global_step=first.training_steps, max_steps=first.planned_steps)
        if exchanges[0].sessions and "messages" in self.extras and "messages" not in keywords:  # a column comes first
            keywords["messages"] = [exchange.messages for exchange in exchanges]
        if (home := exchanges[0].home) is None:
            return self.function(**accepted(self.function, keywords))
        keywords["environments"] = [exchange.environment for exchange in exchanges]
        call = partial(self.function, **accepted(self.function, keywords))
        return home.worker.run(call) if len(exchanges) == 1 and home.is_thread_bound else home.worker.adopt(call())


def _completion(exchange: Exchange) -> tuple[Any, Any, list[int]]:
    """As in TRL, the prompt and the completion are lists of messages if the row's prompt is one, and else strings."""
    for role in exchange.sessions:
        if turns := [turn for turn in speech_of(exchange.transcript, role) if turn.was_asked]:
            return _completion_with_calls(turns)
    said = speech_of(exchange.transcript, exchange.transcript[0].step.role)
    prompt, token_ids = _prompt(exchange), [token for turn in said for token in turn.written.token_ids]
    if isinstance(prompt, str):
        return prompt, said[-1].written.whole, token_ids
    chat = [message for turn in said for message in (turn.messages[-1], _as_message(turn.written.whole))]
    return prompt, chat[1:], token_ids


def _completion_with_calls(turns: Sequence[Said]) -> tuple[Messages, Messages, list[int]]:
    """With tools TRL's prompts are always chats, and hold the text of `reset`."""
    first, last = turns[0], turns[-1]
    start = len(first.messages) - (prefill_of(first.messages) is not None)
    completion = last.chat[start:]
    if last.written.whole:
        completion = [*completion[:-1], _as_message(last.written.whole)]
    return first.messages, completion, [token for turn in turns for token in turn.written.token_ids]


def _restore_results(exchange: Exchange, completion: Messages, given: Messages) -> None:
    """Put results into the reward's copy as TRL has them. This follows the copying, which a list's items may refuse."""
    for session in exchange.sessions.values():
        for message, copied in zip(completion, given, strict=True):
            if (whole := session.whole_result(message)) is not None:
                copied["content"] = whole


def _as_message(reply: str) -> dict[str, str]:
    return {"role": "assistant", "content": reply}


def _prompt(exchange: Exchange) -> Any:
    """Return the `prompt` column as it stands if that is what was asked, and else what the model was shown."""
    row, opener = exchange.row, exchange.transcript[0]
    field = opener.step.prompt.sole_field or ""
    is_chat = isinstance(row.get(field), list)
    if (row.get("prompt_field") or field).casefold() == "prompt":
        given = row["prompt"]
        if isinstance(given, list) or (isinstance(given, str) and not (is_chat and given.startswith("[{"))):
            return given
    return opener.messages if is_chat else opener.messages[-1]["content"]
