"""Calls reward functions that were written for TRL's `GRPOTrainer`, with the keywords that it passes."""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from selfplay.data.rows import Row
from selfplay.games.conversation.parts import BatchFunction, Exchange, accepted, required
from selfplay.games.conversation.script import speech_of
from selfplay.support.errors import SelfplayError, unknown

_OWN_KEYWORDS = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")
_NOT_PASSED = ("prompt", "completion", "completion_ids")


class TrlFunction(BatchFunction):
    sees_reasoning = True

    def fit(self, rows: Sequence[Row]) -> None:
        for name in required(self.function):
            if rows and name not in _OWN_KEYWORDS and not any(name in row for row in rows):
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
        if accepted(self.function, {"trainer_state": None}):
            from transformers import TrainerState

            first = exchanges[0]
            keywords["trainer_state"] = TrainerState(global_step=first.training_steps, max_steps=first.planned_steps)
        return self.function(**accepted(self.function, keywords))


def _completion(exchange: Exchange) -> tuple[Any, Any, list[int]]:
    """As in TRL, the prompt and the completion are lists of messages if the row's prompt is one, and else strings."""
    said = speech_of(exchange.transcript, exchange.transcript[0].step.role)
    prompt, token_ids = _prompt(exchange), [token for turn in said for token in turn.written.token_ids]
    if isinstance(prompt, str):
        return prompt, said[-1].written.whole, token_ids
    chat = [message for turn in said for message in (turn.messages[-1], _as_message(turn.written.whole))]
    return prompt, chat[1:], token_ids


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
