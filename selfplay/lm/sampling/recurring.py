"""Predicts which queries an adapter will get again in its next step."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

Q = TypeVar("Q", bound=Hashable)


class Recurring(Generic[Q]):
    """A query is expected once it has hit the memo in two steps in a row."""

    def __init__(self) -> None:
        self.last_step: dict[str, dict[Q, bool]] = {}
        """By version, the queries that recurred in the step which made it, and whether each is expected."""
        self._this_step: dict[str, dict[Q, bool]] = {}

    def begin_step(self, version: str) -> list[Q]:
        self._this_step[version] = {}
        return [query for query, expected in self.last_step.get(version, {}).items() if expected]

    def note(self, version: str, query: Q) -> None:
        if version in self._this_step:
            self._this_step[version][query] = query in self.last_step.get(version, ())

    def end_step(self, version: str, next_version: str) -> None:
        self.last_step[next_version] = self._this_step.pop(version, {})

    def forget(self, keep: Collection[str]) -> None:
        self.last_step = {version: queries for version, queries in self.last_step.items() if version in keep}
