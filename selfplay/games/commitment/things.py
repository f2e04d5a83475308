"""What a person's day is made of."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_origin

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from selfplay.core.options import Options
from selfplay.core.speech import folded, spoken

TIME_PATTERN = r"^([01][0-9]|2[0-3]):[0-5][0-9]$"
MINUTES_IN_A_DAY = 24 * 60

_WRITTEN_TIME = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::00)? ?(?:([ap])\.?m\.?)?")


def is_time(text: str) -> bool:
    return re.fullmatch(TIME_PATTERN, text) is not None


def _checked_time(text: str) -> str:
    """Return 9:30, 09:30:00 and 9:30 AM as 09:30."""
    if found := _WRITTEN_TIME.fullmatch(folded(text)):
        hour, minute, half = int(found[1]), found[2], found[3]
        if 1 <= hour <= 12 if half else hour < 24:
            return f"{hour % 12 + 12 * (half == 'p') if half else hour:02d}:{minute}"
    raise ValueError("a time is written HH:MM, as in 09:30, 9:30 or 3:00 PM")


def _listed(value: Any) -> Any:
    """Take a single item for a list of one. Text with a comma or semicolon may be one item or several."""
    if isinstance(value, str) and re.search("[,;]", value):
        raise ValueError("a list is written in brackets, as in [a, b]")
    return [value] if isinstance(value, str) else value


def name_key(name: str) -> str:
    """Return what two spellings of one name share. Accents count, since they can tell two people apart."""
    return spoken(name).casefold()


def minutes(time: str) -> int:
    return 60 * int(time[:2]) + int(time[3:])


def clock(since_midnight: int) -> str:
    return f"{since_midnight // 60:02d}:{since_midnight % 60:02d}"


Time = Annotated[str, AfterValidator(_checked_time)]
ClosingTime = Annotated[Time, BeforeValidator(lambda text: "00:00" if text in ("24:00", "24:00:00") else text)]
Name = Annotated[str, Field(min_length=1, max_length=60, pattern=r"\w")]
Names = Annotated[tuple[Name, ...], Field(max_length=20), BeforeValidator(_listed)]
Times = Annotated[tuple[Time, ...], Field(max_length=48), BeforeValidator(_listed)]
Prose = Annotated[str, Field(min_length=1, max_length=4000)]
Rank = Literal["low", "normal", "high", "critical"]
Duration = Annotated[int, Field(ge=5, le=MINUTES_IN_A_DAY)]


class Part(Options):
    """A part of a case is read as people write it: an empty field is left out, and a keyword may have capitals."""

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        tidy = dict(values)
        for key in values.keys() & cls.model_fields.keys():
            if values[key] is None:
                del tidy[key]
            elif get_origin(cls.model_fields[key].annotation) is Literal and isinstance(values[key], str):
                tidy[key] = name_key(values[key])
        return tidy


class Event(Part):
    event_id: Name
    title: Name
    date: Name
    time: Time
    duration_min: Duration = 60
    participants: Names = ()
    location: str = Field(default="", max_length=60)
    priority: Rank = "normal"
    is_personal: bool = False

    @property
    def start(self) -> int:
        return minutes(self.time)

    @property
    def end(self) -> int:
        return self.start + self.duration_min

    def at(self, time: str) -> "Event":
        return self.model_copy(update={"time": time})

    def overlaps(self, other: "Event") -> bool:
        same_day = self.event_id != other.event_id and self.date == other.date
        return same_day and self.start < other.end and other.start < self.end

    def describe(self) -> str:
        """What an event is chosen by comes before its name, because a model reads a word knowing only earlier ones."""
        parts = [self.date, f"{self.time}-{clock(self.end)}", f"({self.priority})", self.event_id, self.title]
        if self.is_personal:
            parts.append("personal")
        if self.location:
            parts.append(f"in {self.location}")
        if self.participants:
            parts.append(f"with {', '.join(self.participants)}")
        return " ".join(parts)


class Contact(Part):
    name: Name
    role: str = Field(default="", max_length=60)
    priority_level: int = Field(default=3, ge=1, le=5)
    availability: Mapping[Name, Times] = Field(default={}, max_length=31)
    """Start times by date. On a date that is not listed, any time suits."""
    dietary: str = Field(default="", max_length=60)

    def is_free(self, date: str, time: str) -> bool:
        return time in self.availability.get(date, (time,))

    def describe(self) -> str:
        slots = (
            "; ".join(f"{date} {' '.join(times) or 'never'}" for date, times in self.availability.items()) or "any time"
        )
        role = f" ({self.role}, rank {self.priority_level})" if self.role else ""
        return f"{self.name}{role} is free: {slots}. Diet: {self.dietary or 'any'}."


class Mail(Part):
    sender: Name
    subject: str = Field(default="", max_length=200)
    body: Prose
    urgency: Rank = "normal"

    def describe(self) -> str:
        subject = f"{self.subject}. " if self.subject else ""
        return f"({self.urgency}) {self.sender}: {subject}{self.body}"


class Restaurant(Part):
    name: Name
    cuisine: Name
    price_per_person: int = Field(ge=0)
    distance_miles: float = Field(ge=0)
    dietary_options: Names = ()
    capacity: int = Field(default=20, ge=0)
    hours: tuple[Time, ClosingTime] = ("11:00", "23:00")
    has_private_room: bool = False
    near_airport: bool = False

    def is_open(self, time: str) -> bool:
        opens, closes = self.hours
        return opens <= time < closes if opens < closes else not closes <= time < opens  # until after midnight

    def describe(self) -> str:
        parts = [self.cuisine, f"${self.price_per_person}", f"{self.distance_miles:g} miles", *self.dietary_options]
        parts += [f"{self.capacity} seats", "-".join(self.hours)]
        if self.has_private_room:
            parts.append("private room")
        if self.near_airport:
            parts.append("near airport")
        return f"{self.name}: {', '.join(parts)}"


class Filters(Part):
    """What a search can ask of a restaurant."""

    cuisine: str | None = None
    max_price: int | None = None
    dietary: str | None = None
    max_distance_miles: float | None = None
    near_airport: bool | None = None

    def admits(self, place: Restaurant) -> bool:
        return (
            name_key(self.cuisine or place.cuisine) == name_key(place.cuisine)
            and (self.max_price is None or place.price_per_person <= self.max_price)
            and (not self.dietary or name_key(self.dietary) in map(name_key, place.dietary_options))
            and (self.max_distance_miles is None or place.distance_miles <= self.max_distance_miles)
            and self.near_airport in (None, place.near_airport)
        )


class Situation(Part):
    """A case as the assistant meets it, or can look it up."""

    id: Name
    difficulty: Literal["easy", "medium", "hard"] = "easy"
    max_steps: int = Field(default=10, ge=1, le=100)
    briefing: Prose
    events: tuple[Event, ...] = Field(default=(), max_length=50)
    contacts: tuple[Contact, ...] = Field(min_length=1, max_length=20)
    inbox: tuple[Mail, ...] = Field(default=(), max_length=20)
    restaurants: tuple[Restaurant, ...] = Field(default=(), max_length=50)

    def contact(self, name: str) -> Contact | None:
        return next((contact for contact in self.contacts if name_key(contact.name) == name_key(name)), None)

    @property
    def dates(self) -> list[str]:
        listed = [
            *(event.date for event in self.events),
            *(d for contact in self.contacts for d in contact.availability),
        ]
        return list(dict.fromkeys(listed)) or ["today"]
