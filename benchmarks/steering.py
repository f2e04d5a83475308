"""Gives every side of the `tools` workload the same replies, and checks that they did the same work.

A small model seldom makes four valid calls. So each side runs the model for every token as it usually would, and only
the choice of token is steered.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Any

from helpdesk import DONE
from workloads import random_words

from selfplay.core.episode import Ids
from selfplay.lm.tree import PrefixTree

CALLS = 4
TOLERANCE = 0.02

Work = dict[str, float]


def template_file() -> Path:
    """Qwen2.5's chat template, whose calls TRL can parse. It suits any tokenizer that has ChatML's tokens."""
    trl = find_spec("trl")
    if not (trl and trl.origin):
        raise RuntimeError("the tools workload takes its chat template from TRL, which is not installed")
    return Path(trl.origin).parent / "chat_templates" / "qwen2_5.jinja"


class Steering:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._asked = Counter[Ids]()

    def reply(self, prompt: Sequence[int]) -> Ids:
        """Four calls, one a turn, and then an answer. A prompt gets other arguments each time that it is asked."""
        ids = tuple(prompt)
        self._asked[ids] += 1
        rng = Random(hash((ids, self._asked[ids])))
        order = rng.randrange(10_000, 100_000)
        calls = [
            {"name": "search_orders", "arguments": {"query": random_words(rng, 4)}},
            {"name": "get_order", "arguments": {"order": order}},
            {"name": "refund", "arguments": {"order": order, "cents": rng.randrange(1000, 10_000)}},
            {"name": "add_note", "arguments": {"order": order, "text": random_words(rng, 8)}},
        ]
        turns = [*(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls), random_words(rng, 16)]
        turn = ids.count(self._tokenizer.eos_token_id) // 2 - 1  # a turn adds two messages to the first two
        return (*self._tokenizer.encode(turns[turn], add_special_tokens=False), self._tokenizer.eos_token_id)


def work_of(tokenizer: Any, rows: Sequence[Ids], reply_tokens: int, sampled_tokens: int) -> Work:
    """Count a step's work. `rows` are whole matches, and `sampled_tokens` leaves out those that a grammar forced."""
    calls = [tokenizer.decode(row).count(DONE) for row in rows]
    if set(calls) != {CALLS} or len(set(rows)) < len(rows):
        raise RuntimeError(f"every match must make {CALLS} calls of its own, but they made {calls}")
    return {
        "matches": len(rows),
        "calls_a_match": sum(calls) / len(rows),
        "reply_tokens": reply_tokens,
        "sampled_tokens": sampled_tokens,
        "row_tokens": sum(map(len, rows)),
        "distinct_tokens": len(PrefixTree(rows)),
    }


def check_alike(works: Mapping[str, Work]) -> None:
    """Sampled tokens may differ, since skipping forced ones is part of what is measured."""
    for key in next(iter(works.values())).keys() - {"sampled_tokens"}:
        counts = {side: work[key] for side, work in works.items()}
        if max(counts.values()) > (1 + TOLERANCE) * min(counts.values()):
            raise RuntimeError(f"the sides did unlike work: their {key} are {counts}")
