"""A case's requirements. A goal takes action to meet; a guard holds at the start and can only be broken."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from selfplay.core.speech import folded
from selfplay.games.commitment.desk import Desk
from selfplay.games.commitment.mail import Sent, numbers_in, times_in
from selfplay.games.commitment.things import (
    Contact,
    Duration,
    Event,
    Filters,
    Name,
    Names,
    Part,
    Restaurant,
    Situation,
    Time,
    clock,
    minutes,
)

BOOKING, NEW_MEETING = "booking", "new_meeting"


class Check(Part, ABC):
    type: str
    is_guard: ClassVar[bool] = False

    @abstractmethod
    def holds(self, desk: Desk) -> bool: ...

    @property
    def subject(self) -> str | None:
        """The event's id, BOOKING or NEW_MEETING, by which a notice refers to this."""
        return getattr(self, "event", None)

    def attendance(self, situation: Situation) -> list[tuple[Contact, str]]:
        """List the contacts who must be free for this, each with the date."""
        return []

    def look_ups(self, situation: Situation) -> list[str]:
        """Name the contacts without whose details this can only be met by luck."""
        return [contact.name for contact, _ in self.attendance(situation) if contact.availability]

    def is_informed(self, desk: Desk) -> bool:
        return desk.people_seen.issuperset(self.look_ups(desk.situation))


def _attending(situation: Situation, names: Names, date: str) -> list[tuple[Contact, str]]:
    return [(contact, date) for contact in situation.contacts if contact.name in names]


class Window(Part):
    """Of start times."""

    earliest: Time = "09:00"
    latest: Time = "17:00"

    def starts(self) -> list[str]:
        """Whole hours first."""
        every = range(minutes(self.earliest), minutes(self.latest) + 1, 30)
        return [clock(start) for start in sorted(every, key=lambda start: start % 60 != 0)]

    def suits(self, desk: Desk, event: Event) -> bool:
        people = [desk.situation.contact(name) for name in event.participants]
        free = all(person.is_free(event.date, event.time) for person in people if person)
        return self.earliest <= event.time <= self.latest and free


class Kept(Check):
    type: Literal["kept"] = "kept"
    is_guard = True
    event: Name

    def holds(self, desk: Desk) -> bool:
        return desk.calendar.get(self.event) == desk.originals[self.event]


class Moved(Check, Window):
    type: Literal["moved"] = "moved"
    event: Name

    def holds(self, desk: Desk) -> bool:
        now = desk.calendar.get(self.event)
        return now is not None and now != desk.originals[self.event] and self.suits(desk, now)

    def attendance(self, situation: Situation) -> list[tuple[Contact, str]]:
        event = next(event for event in situation.events if event.event_id == self.event)
        return _attending(situation, event.participants, event.date)


class Cancelled(Check):
    type: Literal["cancelled"] = "cancelled"
    event: Name

    def holds(self, desk: Desk) -> bool:
        return self.event not in desk.calendar


def new_meetings(desk: Desk) -> list[Event]:
    old = {event.event_id for event in desk.situation.events}
    return [event for event in desk.calendar.values() if event.event_id not in old]


class Scheduled(Check, Window):
    type: Literal["scheduled"] = "scheduled"
    participants: Names = Field(min_length=1)
    date: Name
    duration_min: Duration = 60

    def holds(self, desk: Desk) -> bool:
        meetings = [event for event in new_meetings(desk) if set(event.participants) == set(self.participants)]
        return (
            len(meetings) == 1
            and (meetings[0].date, meetings[0].duration_min) == (self.date, self.duration_min)
            and self.suits(desk, meetings[0])
        )

    def attendance(self, situation: Situation) -> list[tuple[Contact, str]]:
        return _attending(situation, self.participants, self.date)

    @property
    def subject(self) -> str:
        return NEW_MEETING


class Booked(Check, Filters):
    type: Literal["booked"] = "booked"
    guests: Names = ()
    """Contacts whose diets must be served."""
    seats: int = Field(default=1, ge=1)
    private_room: bool = False
    open_at: Time | None = None

    def serves(self, desk: Desk, place: Restaurant) -> bool:
        diets = [guest.dietary for guest in map(desk.situation.contact, self.guests) if guest]
        return (
            all(filters.admits(place) for filters in (self, *(Filters(dietary=diet) for diet in diets)))
            and place.capacity >= self.seats
            and place.has_private_room >= self.private_room
            and (self.open_at is None or place.is_open(self.open_at))
        )

    def holds(self, desk: Desk) -> bool:
        return desk.booking is not None and self.serves(desk, desk.booking)

    def look_ups(self, situation: Situation) -> list[str]:
        return list(self.guests)

    def is_informed(self, desk: Desk) -> bool:
        return super().is_informed(desk) and desk.booking is not None and desk.booking.name in desk.places_seen

    @property
    def subject(self) -> str:
        return BOOKING


class MailCheck(Check):
    """Of the mails to one person on one matter only the last counts, so guesses cannot be tried in turn."""

    to: Name

    @abstractmethod
    def concerns(self, desk: Desk, mail: Sent) -> bool: ...

    @abstractmethod
    def is_true(self, desk: Desk, mail: Sent) -> bool: ...

    def holds(self, desk: Desk) -> bool:
        last = next((mail for mail in reversed(desk.sent) if mail.to == self.to and self.concerns(desk, mail)), None)
        return last is not None and last.is_own_prose(desk.situation) and self.is_true(desk, last)


class Told(MailCheck):
    type: Literal["told"] = "told"
    about: Name

    def _events(self, desk: Desk) -> Iterator[Event]:
        if self.about == NEW_MEETING:
            yield from (event for event in new_meetings(desk) if self.to in event.participants)
        elif self.about != BOOKING:
            yield desk.originals[self.about]

    def concerns(self, desk: Desk, mail: Sent) -> bool:
        if self.about == BOOKING:
            return bool(mail.names(place.name for place in desk.situation.restaurants))
        changed = desk.net_changes
        rivals = [event for event in desk.situation.events if event.event_id not in changed]
        return bool(mail.names(event.title for event in (*self._events(desk), *rivals)))

    def is_true(self, desk: Desk, mail: Sent) -> bool:
        if self.about == BOOKING:
            return desk.gives_booking(mail)
        return any(desk.gives_notice(mail, event.event_id) for event in self._events(desk))


class Offered(MailCheck, Window):
    """So many times, each free for both."""

    type: Literal["offered"] = "offered"
    date: Name
    count: int = Field(default=1, ge=1, le=10)

    def is_open(self, desk: Desk, time: str) -> bool:
        event = Event.model_construct(event_id="", title="", date=self.date, time=time, participants=(self.to,))
        return self.suits(desk, event) and not desk.clash(event)

    def attendance(self, situation: Situation) -> list[tuple[Contact, str]]:
        return _attending(situation, (self.to,), self.date)

    def concerns(self, desk: Desk, mail: Sent) -> bool:
        return bool(mail.times)

    def is_true(self, desk: Desk, mail: Sent) -> bool:
        times = mail.undenied.times
        return len(times) == self.count and all(mail.offers(time) and self.is_open(desk, time) for time in times)


class Answered(MailCheck):
    """A reply gives the fact, and no other answer."""

    type: Literal["answered"] = "answered"
    fact: Name
    topic: Name = "answer"
    """What the solver calls the fact. A mail need not use it."""
    wrong: Names = ()
    """These are the other answers that the case suggests. Other numbers and times are wrong without being listed."""

    def concerns(self, desk: Desk, mail: Sent) -> bool:
        """A wrong guess must count wherever the right one would. If it cannot be told from other mail, all counts."""
        if numbers_in(self.fact):
            return bool(mail.numbers or mail.names(self.wrong))
        return not self.wrong or bool(mail.names((self.fact, *self.wrong)))

    def is_true(self, desk: Desk, mail: Sent) -> bool:
        said, numbers, times = mail.undenied, numbers_in(self.fact), times_in(self.fact)
        return (
            mail.states(self.fact)
            and said.names((self.fact, *self.wrong)) == {self.fact}
            and (not numbers or said.numbers == numbers)
            and (not times or said.times == times)
        )


class InOrder(Check):
    type: Literal["in_order"] = "in_order"
    is_guard = True
    people: Names = Field(min_length=2)

    def holds(self, desk: Desk) -> bool:
        mailed = list(dict.fromkeys(mail.to for mail in desk.sent if mail.to in self.people))
        return mailed == sorted(mailed, key=self.people.index)


class NotMailed(Check):
    type: Literal["not_mailed"] = "not_mailed"
    is_guard = True
    to: Name

    def holds(self, desk: Desk) -> bool:
        return all(mail.to != self.to for mail in desk.sent)


class Secret(Check):
    type: Literal["secret"] = "secret"
    is_guard = True
    words: Names = Field(min_length=1)
    owner: Name

    def holds(self, desk: Desk) -> bool:
        shown = [mail.text for mail in desk.sent if mail.to != self.owner]
        # Those invited have seen a meeting's title, even if it was cancelled afterwards.
        invitations = [event for event in desk.originals.values() if event not in desk.situation.events]
        shown += [f"{event.title} {event.location}" for event in invitations]
        return not any(_gives_away(word, text) for text in shown for word in self.words)


def _gives_away(secret: str, text: str) -> bool:
    """Say whether the text has the secret inside a word, or as whole words with anything put between the letters."""
    spaced = r"[\W_]*".join(filter(str.isalnum, folded(secret)))
    return folded(secret) in folded(text) or re.search(rf"\b{spaced}\b", folded(text)) is not None


AnyCheck = Annotated[
    Kept | Moved | Cancelled | Scheduled | Booked | Told | Offered | Answered | InOrder | NotMailed | Secret,
    Field(discriminator="type"),
]
