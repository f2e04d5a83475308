"""Calls the `compute_score` functions of verl, as its naive and batch reward managers do."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

from selfplay.data.grading.golds import gold_column
from selfplay.data.replies.answers import gold_answer
from selfplay.data.rows import Row
from selfplay.games.conversation.parts import BatchFunction, Exchange, Function, accepted, required
from selfplay.games.conversation.script import speech_of
from selfplay.support.errors import SelfplayError

VERL_REPLY_NAMES = ("solution_str", "predict_str", "model_output")
_KEYWORDS = ("data_source", "solution_str", "ground_truth", "extra_info")


class VerlFunction(Function):
    sees_reasoning = True
    _known: Sequence[str] = (*_KEYWORDS, *VERL_REPLY_NAMES)

    def fit(self, rows: Sequence[Row]) -> None:
        for name in set(required(self.function)) - set(self._known):
            raise SelfplayError(f"{self.key}: {self.label} needs `{name}`; give it beside the reward's `name`")

    def check(self, row: Row) -> None:
        """In verl's own layout a function may well do without the ground truth."""
        if self._needs_gold and "reward_model" not in row and _ground_truth(row) is None:
            raise SelfplayError(f"{row.where} has no ground truth in reward_model, ground_truth or answer")

    @cached_property
    def _needs_gold(self) -> bool:
        return bool(accepted(self.function, dict.fromkeys(("ground_truth", "ground_truths"))))

    def values(self, exchanges: Sequence[Exchange]) -> list[Any]:
        return [_score_in(value) for value in super().values(exchanges)]

    def _call(self, exchange: Exchange) -> Any:
        keywords = _keywords(exchange)
        for name in set(VERL_REPLY_NAMES).intersection(required(self.function)):
            keywords[name] = keywords.pop("solution_str")
        return self.function(**accepted(self.function, keywords))


class VerlBatchFunction(VerlFunction, BatchFunction):
    _known = tuple(f"{name}s" for name in _KEYWORDS)

    def _call_on(self, exchanges: Sequence[Exchange]) -> Any:
        each = [_keywords(exchange) for exchange in exchanges]
        return self.function(
            **accepted(self.function, {f"{name}s": [keywords[name] for keywords in each] for name in _KEYWORDS})
        )


def _keywords(exchange: Exchange) -> dict[str, Any]:
    row, speaker = exchange.row, exchange.transcript[0].step.role
    last = speech_of(exchange.transcript, speaker)[-1]
    extra = deepcopy(row.get("extra_info") or {})
    return {
        "data_source": row.get("data_source"),
        "solution_str": last.written.whole,
        "ground_truth": deepcopy(_ground_truth(row)),
        "extra_info": {"num_turns": None, "rollout_reward_scores": {}, **extra} if isinstance(extra, dict) else extra,
    }


def _ground_truth(row: Row) -> Any:
    """Rows in another layout give what verl's own scripts would have made of them: the final answer, as text."""
    if isinstance(given := row.get("reward_model"), Mapping):
        return given.get("ground_truth")
    gold = row.get("ground_truth" if "ground_truth" in row else gold_column(row) or "")
    return gold_answer(gold) if isinstance(gold, str | int | float) else gold


def _score_in(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value["score"] if "score" in value else ValueError(f"it returned no 'score' in {value!r:.60}")
    return value
