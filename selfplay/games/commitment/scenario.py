"""A whole case: what the assistant meets, and what is required of it. Users write these in YAML."""

import re
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from selfplay.data.readers.yaml_files import Document, read_yaml
from selfplay.games.commitment.checks import BOOKING, NEW_MEETING, AnyCheck
from selfplay.games.commitment.things import Situation, name_key
from selfplay.support.errors import SelfplayError, unknown

MAX_FILE_BYTES = 2**20
MAX_PROBLEMS = 5

_PEOPLE_FIELDS = ("to", "owner", "people", "guests", "participants")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")


class Scenario(Situation):
    checks: tuple[AnyCheck, ...] = Field(min_length=1, max_length=40)
    split: Literal["train", "test"] = "train"
    """For a case from a file."""
    needs_look_ups: bool = False
    """If set, a goal is met only if the details that it rests on were looked up. Unset, the briefing may give them."""

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        events, people = [event.event_id for event in self.events], [contact.name for contact in self.contacts]
        for field, names in (
            ("events", [*events, BOOKING, NEW_MEETING]),
            ("contacts", people),
            ("restaurants", [place.name for place in self.restaurants]),
        ):
            keys = list(map(name_key, names))
            if taken := [index for index, key in enumerate(keys) if keys.count(key) > 1]:
                raise ValueError(f"{field}.{taken[0]}: two have the same name, '{names[taken[0]]}'")
        known = {"event": events, "about": [*events, BOOKING, NEW_MEETING], "date": self.dates}
        known |= dict.fromkeys(_PEOPLE_FIELDS, people)
        for place, field, name in self._references():
            if field in known and name not in known[field]:
                raise ValueError(f"{place}.{field}: {unknown('name', name, known[field])}")
        if all(check.is_guard for check in self.checks):
            raise ValueError("checks: all of them hold if nothing is done")
        self._check_availability()
        return self

    def _references(self) -> Iterator[tuple[str, str, object]]:
        for section, items in (("events", self.events), ("checks", self.checks)):
            for index, item in enumerate(items):
                for field, value in item:
                    for name in value if isinstance(value, tuple) else [value]:
                        yield f"{section}.{index}", field, name

    def _check_availability(self) -> None:
        """Any time suits on a date that is not listed, so a date under another name would make the contact free."""
        used = {name for _, field, name in self._references() if field == "date"}
        for contact, date in (pair for check in self.checks for pair in check.attendance(self)):
            for listed in () if date in contact.availability else contact.availability:
                if _may_coincide(listed, date) and (listed not in used or _day_key(listed)[0] != _day_key(date)[0]):
                    raise ValueError(
                        f"contacts.{self.contacts.index(contact)}.availability.{listed}: {contact.name} is needed on "
                        f"'{date}'. If that is the same day, give it the same name; if not, list '{date}' too"
                    )


def read_scenario(path: Path, encoding: str | None = None) -> Scenario:
    document = read_yaml(path, encoding, MAX_FILE_BYTES)
    if not isinstance(document.values, dict):
        raise SelfplayError(f"{path}: it must be a mapping with id, briefing, contacts and checks")
    try:
        _unify_spellings(document.values)
        return Scenario.read(document.values)
    except SelfplayError as error:
        problems = str(error).splitlines()[:MAX_PROBLEMS]
        raise SelfplayError("\n".join(_located(path, document, problem) for problem in problems)) from None


def _located(path: Path, document: Document, problem: str) -> str:
    """A problem starts with its field, as in `events.1.time=3pm: ...`."""
    field, key = re.split("[=:]", problem)[0], re.search("unknown key '([^']*)'", problem)
    line = document.line_of([*field.split("."), *(key.groups() if key else ())])
    return f"{path}{f', line {line}' if line else ''}: {problem:.400}"


class _Spellings:
    """Gives each name the spelling with which it first appeared."""

    def __init__(self, key: Callable[[str], Hashable]) -> None:
        self._key, self._first = key, dict[Hashable, str]()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self(item) for item in value]
        return self._first.setdefault(self._key(value), value) if isinstance(value, str) else value


def _unify_spellings(values: dict[str, Any]) -> None:
    """Make `tue` the same day as `Tue`, and `ben` the contact `Ben`. What is malformed is left to validation."""
    people, events, days = _Spellings(name_key), _Spellings(name_key), _Spellings(_day_key)
    events([BOOKING, NEW_MEETING])
    spellings: dict[str, Callable[[Any], Any]] = dict.fromkeys(("name", *_PEOPLE_FIELDS), people)
    spellings |= dict.fromkeys(("event_id", "event", "about"), events) | {"date": days}
    spellings["type"] = lambda kind: name_key(kind) if isinstance(kind, str) else kind
    for section in ("contacts", "events", "checks"):
        for _, item in _items(values, section):
            item |= {field: spellings[field](item[field]) for field in item if field in spellings}
    for index, contact in _items(values, "contacts"):
        if isinstance(listed := contact.get("availability"), dict):
            contact["availability"] = unified = {}
            for date, times in listed.items():
                place = f"contacts.{index}.availability.{date}"
                if days(date) in unified:
                    raise SelfplayError(f"{place}: that day is listed twice")
                if times is None:
                    raise SelfplayError(f"{place}: list the free times, or [] for none; without the date, any suits")
                unified[days(date)] = times


def _items(values: dict[str, Any], section: str) -> list[tuple[int, dict[str, Any]]]:
    items = values[section] if isinstance(values.get(section), list) else []
    return [(index, item) for index, item in enumerate(items) if isinstance(item, dict)]


def _day_key(date: str) -> tuple[str, str]:
    """Return the kind of name, and what all spellings of the day in that kind share: Tue, TUES. and Tuesday agree."""
    text = name_key(date).rstrip(".")
    if found := _YEAR_FIRST.fullmatch(text):
        return "date", "-".join(str(int(part)) for part in found.groups())
    if text in ("today", "tomorrow"):
        return "relative", text
    weekday = next((day for day in _WEEKDAYS if len(text) > 1 and (day.startswith(text) or text == f"{day[:3]}s")), "")
    return ("weekday", weekday) if weekday else ("label", text)


def _may_coincide(first: str, second: str) -> bool:
    """Say whether the names could mean one day, as Tue and 2027-01-05 could, or Tue and a mistyped Teu."""
    keys = _day_key(first), _day_key(second)
    return keys[0] == keys[1] or keys[0][0] != keys[1][0] or keys[0][0] == "label"
