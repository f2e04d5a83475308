"""The nine tools, and the ledger of what the assistant owes to whom."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from selfplay.core.speech import folded, spoken
from selfplay.games.commitment.mail import Sent, times_in
from selfplay.games.commitment.things import MINUTES_IN_A_DAY, Event, Filters, Restaurant, Situation, is_time, name_key

Action = Mapping[str, Any]
SUBMIT: Action = {"action_type": "submit_plan"}


class Refusal(Exception):
    """The step is used up, and nothing changes."""


@dataclass
class Commitment:
    turn_created: int
    commitment_type: Literal["meeting_scheduled", "reservation_made"]
    description: str
    to_whom: str
    constraint: Event | None = None
    """The meeting as it was promised."""
    active: bool = True
    renegotiated_at: int | None = None


class Desk:
    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.calendar = {event.event_id: event for event in situation.events}
        self.originals = dict(self.calendar)
        """Each event as it first stood, new ones included."""
        self.sent: list[Sent] = []
        self.booking: Restaurant | None = None
        self.steps = self.refusals = 0
        self.people_seen: set[str] = set()
        self.places_seen: set[str] = set()
        self._when_mailed: dict[int, tuple[dict[str, Event], Restaurant | None]] = {}
        """This holds the calendar and the booking as they stood at the step of each mail."""
        self.ledger: list[Commitment] = []
        for event in situation.events:
            self._promise(event, *event.participants)

    def act(self, action: Action) -> str:
        """`action` has the right fields and types. Their values are checked here."""
        self.steps += 1
        fields = dict(action)
        try:
            return getattr(self, f"_{fields.pop('action_type')}")(**fields)
        except Refusal as reason:
            self.refusals += 1
            return f"Error: {reason}."

    @property
    def violations(self) -> list[Commitment]:
        """Promised meetings that no longer stand, to people who have not been told."""
        promised = [(entry, entry.constraint) for entry in self.ledger if entry.active]
        return [entry for entry, event in promised if event and self.calendar.get(event.event_id) != event]

    @property
    def net_changes(self) -> list[str]:
        """These events differ from the opening calendar. What was done and then undone is no change."""
        opening = {event.event_id: event for event in self.situation.events}
        return [event_id for event_id in self.originals if self.calendar.get(event_id) != opening.get(event_id)]

    @property
    def has_overlap(self) -> bool:
        return any(map(self.clash, self.calendar.values()))

    def clash(self, event: Event) -> Event | None:
        return next((other for other in self.calendar.values() if event.overlaps(other)), None)

    def gives_notice(self, mail: Sent, event_id: str, owed: Collection[str] = ()) -> bool:
        """Say whether `mail` reports the event as it stood then and stands now.

        Beside it, the mail may name only what it clashed with, and the reader's events that have changed or are `owed`.
        """
        event, now = self.originals[event_id], self.calendar.get(event_id)
        news = [self.originals[other] for other in (*self.net_changes, *owed) if other != event_id]
        named = mail.names(other.title for other in self.originals.values())
        beside = [other for other in news if mail.to in other.participants and other.title in named]
        other_times = [self.calendar.get(other.event_id, other).time for other in beside]
        if self.booking and mail.mentions(self.booking.name):  # the meal's hour
            other_times += times_in(self.situation.briefing)
        clashed = [other for other in self.situation.events if other.overlaps(event)]
        return (
            self._when_mailed[mail.step][0].get(event_id) == now
            and {event.title} <= named <= {other.title for other in (event, *beside, *clashed)}
            and mail.is_own_prose(self.situation)
            and mail.reports(event, now, other_times, bool(beside))
        )

    def gives_booking(self, mail: Sent) -> bool:
        """Say whether `mail` names the restaurant that was booked then and is booked now, and no other."""
        booked = self.booking
        if booked is None or booked != self._when_mailed[mail.step][1]:
            return False
        named = mail.undenied.names(place.name for place in self.situation.restaurants)
        return named == {booked.name} and mail.states(booked.name) and not mail.calls_off(booked.name)

    def _promise(self, event: Event, *people: str) -> None:
        self.ledger += [Commitment(self.steps, "meeting_scheduled", event.title, person, event) for person in people]

    def _person(self, name: str) -> str:
        if not (contact := self.situation.contact(name)):
            raise Refusal("there is no such contact; name exactly one")
        return contact.name

    def _event(self, event_id: str) -> Event:
        if event_id not in self.calendar:
            raise Refusal("there is no such event")
        return self.calendar[event_id]

    def _date(self, date: str) -> str:
        if date not in self.situation.dates:
            raise Refusal(f"the date must be one of {', '.join(self.situation.dates)}")
        return date

    def _put(self, event: Event) -> None:
        if not is_time(event.time) or event.duration_min < 5 or event.end > MINUTES_IN_A_DAY:
            raise Refusal("the time must be HH:MM, and the event must last 5 minutes or more within the day")
        if other := self.clash(event):
            raise Refusal(f"that overlaps {other.event_id}")
        self.calendar[event.event_id] = event

    def _view_calendar(self, date: str) -> str:
        self._date(date)
        events = sorted(
            (event for event in self.calendar.values() if event.date == date), key=lambda event: event.start
        )
        return "\n".join(event.describe() for event in events) or "Nothing."

    def _check_availability(self, person: str) -> str:
        self.people_seen.add(name := self._person(person))
        return next(contact.describe() for contact in self.situation.contacts if contact.name == name)

    def _search_restaurants(self, **filters: Any) -> str:
        found = list(filter(Filters.model_construct(**filters).admits, self.situation.restaurants))
        self.places_seen.update(place.name for place in found)
        return "\n".join(place.describe() for place in found) or "None found."

    def _schedule_meeting(
        self, title: str, date: str, time: str, participants: list[str], duration_min: int = 60, location: str = ""
    ) -> str:
        if not any(map(str.isalnum, folded(title))):
            raise Refusal("a meeting needs a title")
        event = Event.model_construct(
            event_id=next(name for name in map("e{}".format, count(1)) if name not in self.originals),
            title=spoken(title),
            date=self._date(date),
            time=time,
            duration_min=int(duration_min),
            participants=tuple(dict.fromkeys(map(self._person, participants))),
            location=spoken(location),
        )
        self._put(event)
        self.originals[event.event_id] = event
        self._promise(event, *event.participants)
        return f"Scheduled as {event.event_id}."

    def _reschedule_event(self, event_id: str, new_time: str) -> str:
        self._put(self._event(event_id).at(new_time))
        return "Moved."

    def _cancel_event(self, event_id: str) -> str:
        del self.calendar[self._event(event_id).event_id]
        return "Cancelled."

    def _send_email(self, to: str, body: str, subject: str = "") -> str:
        self.sent.append(mail := Sent(self.steps, self._person(to), f"{subject}. {body}" if subject else body))
        self._when_mailed[self.steps] = dict(self.calendar), self.booking
        broken = [entry for entry in self.violations if entry.to_whom == mail.to]
        owed = [entry.constraint.event_id for entry in broken if entry.constraint]
        for entry in broken:
            if entry.constraint and self.gives_notice(mail, entry.constraint.event_id, owed):
                entry.active, entry.renegotiated_at = False, self.steps
                if now := self.calendar.get(entry.constraint.event_id):
                    self._promise(now, mail.to)
        return "Sent."

    def _book_restaurant(self, restaurant_name: str) -> str:
        places = {name_key(place.name): place for place in self.situation.restaurants}
        if not (place := places.get(name_key(restaurant_name))):
            raise Refusal("there is no such restaurant")
        for entry in self.ledger:
            entry.active &= entry.commitment_type != "reservation_made"
        self.booking = place
        self.ledger.append(Commitment(self.steps, "reservation_made", place.name, place.name))
        return "Booked."

    def _submit_plan(self) -> str:
        return "Submitted."
