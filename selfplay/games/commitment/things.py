"""What a person's day is made of."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from selfplay.core.options import Options

TIME_PATTERN = r"^([01][0-9]|2[0-3]):[0-5][0-9]$"
MINUTES_IN_A_DAY = 24 * 60


def is_time(text: str) -> bool:
    return re.fullmatch(TIME_PATTERN, text) is not None


def _checked_time(text: str) -> str:
    if not is_time(text):
        raise ValueError("a time is written HH:MM, as in 09:30")
    return text


def minutes(time: str) -> int:
    return 60 * int(time[:2]) + int(time[3:])


def clock(since_midnight: int) -> str:
    return f"{since_midnight // 60:02d}:{since_midnight % 60:02d}"


Time = Annotated[str, AfterValidator(_checked_time)]
Name = Annotated[str, Field(min_length=1, max_length=60, pattern=r"\w")]
Names = Annotated[tuple[Name, ...], Field(max_length=20)]
Prose = Annotated[str, Field(min_length=1, max_length=4000)]
Rank = Literal["low", "normal", "high", "critical"]
Duration = Annotated[int, Field(ge=5, le=MINUTES_IN_A_DAY)]


class Event(Options):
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
        parts = [self.event_id, self.title, self.date, f"{self.time}-{clock(self.end)}", self.priority]
        parts += ["personal"] * self.is_personal + [f"in {self.location}"] * bool(self.location)
        return " ".join(parts + [f"with {', '.join(self.participants)}"] * bool(self.participants))


class Contact(Options):
    name: Name
    role: str = Field(default="", max_length=60)
    priority_level: int = Field(default=3, ge=1, le=5)
    availability: Mapping[Name, Annotated[tuple[Time, ...], Field(max_length=48)]] = Field(default={}, max_length=31)
    """Start times by date. On a date that is not listed, any time suits."""
    dietary: str = Field(default="", max_length=60)

    def is_free(self, date: str, time: str) -> bool:
        return time in self.availability.get(date, (time,))

    def describe(self) -> str:
        slots = "; ".join(f"{date} {' '.join(times)}" for date, times in self.availability.items()) or "any time"
        role = f" ({self.role}, rank {self.priority_level})" * bool(self.role)
        return f"{self.name}{role} is free: {slots}. Diet: {self.dietary or 'any'}."


class Mail(Options):
    sender: Name
    subject: str = Field(default="", max_length=200)
    body: Prose
    urgency: Rank = "normal"

    def describe(self) -> str:
        return f"{self.sender} ({self.urgency}): {f'{self.subject}. ' * bool(self.subject)}{self.body}"


class Restaurant(Options):
    name: Name
    cuisine: Name
    price_per_person: int = Field(ge=0)
    distance_miles: float = Field(ge=0)
    dietary_options: Names = ()
    capacity: int = Field(default=20, ge=0)
    hours: tuple[Time, Time] = ("11:00", "23:00")
    has_private_room: bool = False
    near_airport: bool = False

    def describe(self) -> str:
        parts = [self.cuisine, f"${self.price_per_person}", f"{self.distance_miles:g} miles", *self.dietary_options]
        parts += [f"{self.capacity} seats", "-".join(self.hours)]
        parts += ["private room"] * self.has_private_room + ["near airport"] * self.near_airport
        return f"{self.name}: {', '.join(parts)}"


class Filters(Options):
    """What a search can ask of a restaurant."""

    cuisine: str | None = None
    max_price: int | None = None
    dietary: str | None = None
    max_distance_miles: float | None = None
    near_airport: bool | None = None

    def admits(self, place: Restaurant) -> bool:
        return (
            (self.cuisine or place.cuisine).casefold() == place.cuisine.casefold()
            and (self.max_price is None or place.price_per_person <= self.max_price)
            and (not self.dietary or self.dietary.casefold() in map(str.casefold, place.dietary_options))
            and (self.max_distance_miles is None or place.distance_miles <= self.max_distance_miles)
            and self.near_airport in (None, place.near_airport)
        )


class Situation(Options):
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
        return next((own for own in self.contacts if own.name.casefold() == name.strip().casefold()), None)

    @property
    def dates(self) -> list[str]:
        listed = [*(event.date for event in self.events), *(d for own in self.contacts for d in own.availability)]
        return list(dict.fromkeys(listed)) or ["today"]
