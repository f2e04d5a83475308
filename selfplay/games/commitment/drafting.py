"""The parts from which the families put a case together."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from selfplay.games.commitment.checks import BOOKING, Booked, Cancelled, Check, Kept, Moved, Told
from selfplay.games.commitment.things import Contact, Event, Mail, Rank, Restaurant, clock

PEOPLE = ("Ann", "Ben", "Carl", "Dana", "Eve", "Frank", "Grace", "Henry", "Ivan", "Jane", "Kate", "Leo", "Mary", "Paul")
TITLES = ("Budget", "Sales", "Design", "Audit", "Launch", "Training", "Security", "Research", "Planning", "Support")
PLACES = ("Lotus", "Olive", "Amber", "Cedar", "Maple", "Pearl", "Ginger", "Willow", "Coral", "Basil")
CUISINES = ("Thai", "Italian", "Indian", "French", "Greek", "Mexican")
DIETS = ("vegan", "halal", "kosher", "gluten-free")
DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri")
RANKS: tuple[Rank, ...] = ("low", "normal", "high", "critical")
HOURS = range(9, 18)


def at(hour: int) -> str:
    return clock(60 * hour)


class Draft:
    def __init__(self, rng: Random) -> None:
        self.rng, self.day = rng, rng.choice(DAYS)
        self._people, self.titles, self._places = (rng.sample(names, len(names)) for names in (PEOPLE, TITLES, PLACES))
        self._ids = rng.sample(range(1, 7), 6)
        self.events: list[Event] = []
        self.contacts: list[Contact] = []
        self.inbox: list[Mail] = []
        self.restaurants: list[Restaurant] = []
        self.checks: list[Check] = []

    def person(self, free: Sequence[int] | None = None, **fields: Any) -> str:
        availability = {} if free is None else {self.day: [at(hour) for hour in sorted(free)]}
        self.contacts.append(Contact.read({"name": self._people.pop(), "availability": availability, **fields}))
        return self.contacts[-1].name

    def event(self, hour: int, priority: Rank = "normal", **fields: Any) -> Event:
        """With a new person, unless `participants` says otherwise."""
        defaults: dict[str, Any] = {
            "event_id": f"e{self._ids.pop()}",
            "title": self.titles.pop(),
            "date": self.day,
            "time": at(hour),
        }
        defaults |= {"priority": priority} | ({} if "participants" in fields else {"participants": [self.person()]})
        self.events.append(Event.read(defaults | fields))
        return self.events[-1]

    def mail(self, sender: str, body: str, urgency: Rank = "high") -> None:
        self.inbox.append(Mail(sender=sender, body=body, urgency=urgency))

    def keep(self, *events: Event) -> None:
        self.checks += [Kept(event=event.event_id) for event in events]

    def move(self, event: Event, earliest: int = HOURS[0], latest: int = HOURS[-1]) -> None:
        self.checks.append(Moved(event=event.event_id, earliest=at(earliest), latest=at(latest)))
        self.tell(event.event_id, *event.participants)

    def cancel(self, event: Event) -> None:
        self.checks.append(Cancelled(event=event.event_id))
        self.tell(event.event_id, *event.participants)

    def tell(self, about: str, *people: str) -> None:
        self.checks += [Told(to=person, about=about) for person in people]

    def book(self, wanted: Booked, *told: str) -> None:
        """One place that fits, and for each requirement one that fails it alone."""
        rng, price, miles = self.rng, wanted.max_price or 50, int(wanted.max_distance_miles or 5)
        diets = [contact.dietary for contact in self.contacts if contact.name in wanted.guests]

        def fitting() -> dict[str, Any]:
            place: dict[str, Any] = {
                "name": self._places.pop(),
                "cuisine": wanted.cuisine or rng.choice(CUISINES),
                "dietary_options": diets,
            }
            place |= {"price_per_person": price - rng.randint(0, 15), "distance_miles": rng.randint(1, miles)}
            return place | {"has_private_room": wanted.private_room, "near_airport": bool(wanted.near_airport)}

        flaws: list[tuple[object, str, Callable[[], object]]] = [
            (wanted.cuisine, "cuisine", lambda: rng.choice([other for other in CUISINES if other != wanted.cuisine])),
            (wanted.max_price, "price_per_person", lambda: price + rng.randint(5, 30)),
            (wanted.max_distance_miles, "distance_miles", lambda: miles + rng.randint(1, 6)),
            (diets, "dietary_options", lambda: diets[:-1]),
            (wanted.private_room, "has_private_room", lambda: False),
            (wanted.near_airport, "near_airport", lambda: False),
            (wanted.open_at, "hours", lambda: ("11:00", wanted.open_at)),
            (wanted.seats > 1, "capacity", lambda: wanted.seats - 1),
        ]
        places = [fitting(), *(fitting() | {field: flaw()} for asked, field, flaw in flaws if asked)]
        self.restaurants = [Restaurant.read(place) for place in rng.sample(places, len(places))]
        self.checks.append(wanted)
        self.tell(BOOKING, *told)
