"""A lookup table has a row of logits for each distinct prompt. It is the baseline that cannot generalise."""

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
from selfplay.support.errors import SelfplayError

LOOKUP_FILE = "lookup.json"

LogitTable = Mapping[int, Sequence[float]]
"""Each row is under the hash of its prompt and options. A row that is missing is all zeros."""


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
        """Return each option's chance, and its reply."""
        if not isinstance(decision.form, Choice):
            raise SelfplayError(f"model=lookup only chooses among options, and the {decision.role} has to write")
        options = decision.form.options
        prompt = (derive(*(message["content"] for message in decision.messages), *options), len(options))
        if prompt not in self._replies:
            logprobs, every = table_logprobs(self.rows, prompt), tuple(range(len(options)))
            probabilities = list(map(math.exp, logprobs))
            shown = tuple(((option,), chance) for option, chance in zip(options, probabilities, strict=True))
            traces = [
                Trace(prompt, (n,), (SampledToken(0, every, logprobs[n]),) * (len(every) > 1), 1.0) for n in every
            ]
            self._replies[prompt] = probabilities, [Reply(options[n], traces[n], probabilities=shown) for n in every]
        return self._replies[prompt]

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        answers = []
        for (probabilities, replies), seed in zip(map(self._row, decisions), seeds, strict=True):
            weights = (
                [chance == max(probabilities) for chance in probabilities] if self.greedy else probabilities
            )  # ties are drawn
            bounds = list(accumulate(weights))
            answers.append(replies[bisect_right(bounds[:-1], uniform(seed) * bounds[-1])])
        return answers

    def option_probabilities(self, decisions: Sequence[Decision]) -> list[list[float]]:
        return [self._row(decision)[0] for decision in decisions]

    def trace_of(self, decision: Decision, reply: str) -> Trace:
        return next(own.trace for own in self._row(decision)[1] if own.text == reply and own.trace)


def read_table(folder: Path) -> dict[int, list[float]]:
    file = folder / LOOKUP_FILE
    try:
        rows = {int(key): list(map(float, row)) for key, row in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise SelfplayError(f"cannot read the lookup table {file}: {error!r}") from None
    if not all(math.isfinite(logit) for row in rows.values() for logit in row):
        raise SelfplayError(f"{file} holds a logit that is not finite")
    return rows
