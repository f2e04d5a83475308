"""A lookup-table policy, with a row of logits for each distinct prompt: the baseline that cannot generalise."""

import json
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from selfplay.core.decision import Decision
from selfplay.core.episode import Ids, Reply, SampledToken, Trace
from selfplay.core.forms import Choice
from selfplay.core.seeds import derive, uniform
from selfplay.core.tools import Tools
from selfplay.support.errors import SelfplayError

LOOKUP_FILE = "lookup.json"

LogitTable = Mapping[int, Sequence[float]]
"""Maps the hash of a prompt and its options to their logits. A missing row is all zeros."""


def table_logprobs(rows: LogitTable, prompt: Ids) -> list[float]:
    """`prompt` is a row's hash and its number of options."""
    logits = rows.get(prompt[0]) or [0.0] * prompt[1]
    top = max(logits)
    total = top + math.log(sum(math.exp(logit - top) for logit in logits))
    return [logit - total for logit in logits]


@dataclass(frozen=True, eq=False)
class LookupPlayer:
    name: str
    rows: LogitTable
    greedy: bool = False
    _replies: dict[Ids, tuple[list[float], list[Reply]]] = field(default_factory=dict)

    def _row(self, decision: Decision) -> tuple[list[float], list[Reply]]:
        """Return each option's probability, and its reply."""
        if not isinstance(decision.form, Choice):
            task = "call tools" if isinstance(decision.form, Tools) else "write"
            raise SelfplayError(f"model=lookup only chooses among options, and the {decision.role} has to {task}")
        options = decision.form.options
        prompt = (derive(*(message["content"] for message in decision.messages), *options), len(options))
        if prompt not in self._replies:
            logprobs, allowed = table_logprobs(self.rows, prompt), tuple(range(len(options)))
            probabilities, replies = list(map(math.exp, logprobs)), []
            by_option = tuple(zip([(option,) for option in options], probabilities, strict=True))
            for token, option in enumerate(options):
                sampled = (SampledToken(0, allowed, logprobs[token]),) if len(options) > 1 else ()
                replies.append(Reply(option, Trace(prompt, (token,), sampled, 1.0), probabilities=by_option))
            self._replies[prompt] = probabilities, replies
        return self._replies[prompt]

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        answers = []
        for (probabilities, replies), seed in zip(map(self._row, decisions), seeds, strict=True):
            weights = probabilities
            if self.greedy:  # ties are broken at random
                weights = [probability == max(probabilities) for probability in probabilities]
            bounds = list(accumulate(weights))
            answers.append(replies[bisect_right(bounds[:-1], uniform(seed) * bounds[-1])])
        return answers

    def option_probabilities(self, decisions: Sequence[Decision]) -> list[list[float]]:
        return [self._row(decision)[0] for decision in decisions]

    def trace_of(self, decision: Decision, reply: str) -> Trace:
        return next(option.trace for option in self._row(decision)[1] if option.text == reply and option.trace)


def read_table(folder: Path) -> dict[int, list[float]]:
    file = folder / LOOKUP_FILE
    try:
        rows = {int(key): list(map(float, row)) for key, row in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise SelfplayError(f"cannot read the lookup table {file}: {error!r}") from None
    if not all(math.isfinite(logit) for row in rows.values() for logit in row):
        raise SelfplayError(f"{file} holds a logit that is not finite")
    return rows
