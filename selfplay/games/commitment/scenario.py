"""A whole case: what the assistant meets, and what is required of it. Users write these in YAML."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, model_validator

from selfplay.core.errors import SelfplayError, unknown
from selfplay.data.text import read_text
from selfplay.games.commitment.checks import BOOKING, NEW_MEETING, AnyCheck
from selfplay.games.commitment.things import Situation

MAX_FILE_BYTES = 2**20


class Scenario(Situation):
    checks: tuple[AnyCheck, ...] = Field(min_length=1, max_length=40)
    split: Literal["train", "test"] = "train"
    """For a case from a file."""

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        events, people = [event.event_id for event in self.events], [contact.name for contact in self.contacts]
        for field, names in (
            ("events", events),
            ("contacts", people),
            ("restaurants", [r.name for r in self.restaurants]),
        ):
            if len({name.casefold() for name in names}) < len(names):
                raise ValueError(f"{field}: two have the same name")
        known = {"event": events, "about": [*events, BOOKING, NEW_MEETING], "date": self.dates}
        known |= dict.fromkeys(("to", "owner", "people", "guests", "participants"), people)
        for place, field, name in self._references():
            if field in known and name not in known[field]:
                raise ValueError(f"{place}.{field}: {unknown('name', name, known[field])}")
        if all(check.is_guard for check in self.checks):
            raise ValueError("checks: all of them hold if nothing is done")
        return self

    def _references(self) -> Iterator[tuple[str, str, object]]:
        for section, items in (("events", self.events), ("checks", self.checks)):
            for index, item in enumerate(items):
                for field, value in item:
                    for name in value if isinstance(value, tuple) else [value]:
                        yield f"{section}.{index}", field, name


class _Loader(yaml.BaseLoader):
    """Everything is read as text, since YAML would take 14:00 for the number 840."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)


def read_scenario(path: Path, encoding: str | None = None) -> Scenario:
    text = read_text(path, encoding, MAX_FILE_BYTES)
    try:
        values = yaml.load(text, _Loader)
        if not isinstance(values, dict):
            raise SelfplayError("it must be a mapping with id, briefing, contacts and checks")
        return Scenario.read(values)
    except RecursionError:
        raise SelfplayError(f"{path}: it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SelfplayError(f"{path}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, SelfplayError) as error:
        raise SelfplayError(f"{path}: {error!s:.1000}") from None
