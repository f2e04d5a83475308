"""Counts the matches that a reward could not score, and stops a run that has many."""

import logging
from collections import deque
from collections.abc import Iterable
from itertools import groupby

from selfplay.core.state import SKIPPED, State
from selfplay.data.row import Row
from selfplay.support.errors import SelfplayError

GROUPS_REMEMBERED = 100
_ADVICE = "If the reward can go lower than it has so far, or than 0, name its `worst` in env.reward"

log = logging.getLogger(__name__)


class FailureTally:
    """A group of matches on one row counts as one, or a single odd row could stop the run."""

    def __init__(self, max_failures: int, scorer: str = "the reward", advice: str = _ADVICE) -> None:
        self._max_failures, self._scorer, self._advice = max_failures, scorer, advice
        self._recent: deque[list[str]] = deque(maxlen=GROUPS_REMEMBERED)
        self._skipped, self._any_scored = 0, False
        self.first = ""

    def record(self, wave: Iterable[tuple[Row, State]], first_skip: str = "") -> None:
        for _, matches in groupby(wave, lambda match: match[0].id):
            group = [state for _, state in matches]
            self._recent.append([match.failure for match in group])
            if all(match.ending == SKIPPED for match in group):
                self._skipped += 1
            else:
                self._any_scored = True
            if any(self._recent[-1]):
                self._check()
        if self._skipped >= GROUPS_REMEMBERED and not self._any_scored:
            problem = f"no part of env.reward gave a number on any of the first {self._skipped} rows"
            raise SelfplayError(f"{problem}: {first_skip}" if first_skip else problem)

    def _check(self) -> None:
        failures = [failure for group in self._recent for failure in group if failure]
        is_first, self.first = not self.first, self.first or failures[0]
        if sum(sum(map(bool, group)) / len(group) for group in self._recent) >= self._max_failures:
            raise SelfplayError(
                f"{self._scorer} failed in {len(failures)} of the last {sum(map(len, self._recent))} matches "
                f"(env.max_failures={self._max_failures}), so the run stops. The first: {self.first}"
            )
        if is_first:
            log.warning("warning: a reply gets the worst pay, as will all that fail: %s. %s", self.first, self._advice)
