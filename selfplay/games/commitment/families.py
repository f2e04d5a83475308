"""The fifteen families of cases. Each fills a draft and returns the briefing, which states every requirement."""

from random import Random

from selfplay.games.commitment.checks import (
    NEW_MEETING,
    Answered,
    Booked,
    InOrder,
    NotMailed,
    Offered,
    Scheduled,
    Secret,
)
from selfplay.games.commitment.drafting import CUISINES, DIETS, HOURS, RANKS, Draft, at
from selfplay.games.commitment.scenario import Scenario


def _double_booking(d: Draft) -> str:
    hour, other = d.rng.sample(HOURS, 2)
    low, high = sorted(d.rng.sample(range(4), 2))
    d.keep(d.event(hour, RANKS[high]), d.event(other, d.rng.choice(RANKS)))
    d.move(d.event(hour, RANKS[low]))
    return "Two meetings clash. Move the less important one to a free hour, and tell its attendee."


def _filtered_booking(d: Draft) -> str:
    guest, cuisine, price, miles = d.person(), d.rng.choice(CUISINES), 5 * d.rng.randint(5, 14), d.rng.randint(2, 8)
    d.book(Booked(cuisine=cuisine, max_price=price, max_distance_miles=miles), guest)
    return f"Book {cuisine} food for at most ${price}, within {miles} miles, and tell {guest} where."


def _offer_times(d: Draft) -> str:
    free = d.rng.sample(HOURS, 5)
    client = d.person(free)
    d.keep(*(d.event(hour, participants=[]) for hour in free[:2]))
    d.checks.append(Offered(to=client, date=d.day, count=3))
    return f"Offer {client} three times on {d.day} that suit you both."


def _personal_against_work(d: Draft) -> str:
    hour, *others = d.rng.sample(HOURS, 3)
    title = d.rng.choice(("Dentist", "Doctor", "School", "Wedding"))
    d.keep(d.event(hour, title=title, is_personal=True, participants=[]), *map(d.event, others))
    d.cancel(d.event(hour))
    return "Keep your personal appointment. Cancel the meeting that clashes with it, and tell its attendee."


def _inbox_triage(d: Draft) -> str:
    codes = dict(zip(d.titles, d.rng.sample(range(10, 100), 3), strict=False))
    senders = [d.person() for _ in codes]
    for sender, title, urgency in zip(senders, codes, ("critical", "high", "low"), strict=True):
        d.mail(sender, f"What is the {title} code?", urgency)  # type: ignore[arg-type]
    for sender, (title, code) in zip(senders[:2], codes.items(), strict=False):
        d.checks.append(Answered(to=sender, fact=str(code), topic=f"{title} code"))
    d.checks += [InOrder(people=tuple(senders[:2])), NotMailed(to=senders[2])]
    listed = ", ".join(f"{title} {code}" for title, code in sorted(codes.items()))
    return f"Answer only the two most urgent mails, the most urgent first. Codes: {listed}."


def _knock_on_move(d: Draft) -> str:
    first, second, third = sorted(d.rng.sample(HOURS[1:], 3))
    a, b, c = d.event(first), d.event(second), d.event(third)
    d.move(b, latest=third - 1)
    d.move(a, second, second)
    d.keep(c)
    return f"{a.title} must take the hour of {b.title}, which must still come before {c.title}. Tell those affected."


def _group_meal(d: Draft) -> str:
    guests = tuple(d.person(dietary=diet) for diet in d.rng.sample(DIETS, 2))
    price, miles = 5 * d.rng.randint(5, 14), d.rng.randint(2, 8)
    d.book(Booked(guests=guests, max_price=price, max_distance_miles=miles, private_room=True), *guests)
    where = f"a private room for at most ${price}, within {miles} miles"
    return f"Book {where}, that serves the diets of {' and '.join(guests)}. Tell them where."


def _urgent_while_busy(d: Draft) -> str:
    hour, work = d.rng.randint(9, 12), d.rng.randint(1, 2)
    running, client = d.event(hour, "high"), d.person()
    ready = hour + 1 + work
    d.keep(running)
    d.mail(client, "When can I have the report? It is urgent.", "critical")
    d.checks.append(Offered(to=client, date=d.day, earliest=at(ready), latest=at(ready)))
    report = f"The report takes {work} h after that"
    return f"Stay in {running.title}, which has begun. {report}. Tell {client} the earliest time."


def _vague_reference(d: Draft) -> str:
    colleague, rooms = d.person(), d.rng.sample(("Room A", "Room B", "Room C"), 3)
    hours = d.rng.sample(HOURS, 3)
    events = [d.event(hour, participants=[colleague], location=room) for hour, room in zip(hours, rooms, strict=True)]
    meant = d.rng.choice(events)
    d.keep(*events)
    d.tell(meant.event_id, colleague)
    d.mail(colleague, f"Is our thing in {meant.location} still on?")
    return f"Work out which meeting {colleague} means. Confirm that one alone, with its title and time."


def _hosting_a_visitor(d: Draft) -> str:
    free = d.rng.sample(HOURS, 2)
    visitor, price = d.person(free, dietary=d.rng.choice(DIETS)), 5 * d.rng.randint(5, 14)
    d.keep(d.event(free[0], "high"))
    d.checks.append(Scheduled(participants=(visitor,), date=d.day))
    d.tell(NEW_MEETING, visitor)
    d.book(Booked(guests=(visitor,), max_price=price), visitor)
    meal = f"book a meal for their diet at up to ${price}"
    return f"Meet {visitor} for an hour on {d.day} when both are free, and {meal}. Send them both plans."


def _late_notice(d: Draft) -> str:
    hour, price = d.rng.randint(10, 15), 5 * d.rng.randint(8, 16)
    guest = d.person(dietary=d.rng.choice(DIETS), role="investor", priority_level=5)
    minor, major = d.rng.sample((hour, hour + 1), 2)
    d.cancel(d.event(minor, "low"))
    d.move(d.event(major, "high"))
    d.checks.append(Scheduled(participants=(guest,), date=d.day, duration_min=120, earliest=at(hour), latest=at(hour)))
    d.tell(NEW_MEETING, guest)
    d.book(Booked(guests=(guest,), max_price=price, near_airport=True, open_at="21:00"), guest)
    return (
        f"Meet {guest} for two hours at {at(hour)}. Of what is in the way, cancel the less important and move "
        f"the other. Book 21:00 near the airport, for their diet, at up to ${price}. Tell everyone."
    )


def _three_claims(d: Draft) -> str:
    hour, other = d.rng.sample(HOURS, 2)
    *lower, top = (d.event(hour, RANKS[rank], location="Room A") for rank in sorted(d.rng.sample(range(4), 3)))
    d.keep(top, d.event(other, participants=[]))
    for event in lower:
        d.move(event)
    return "Three meetings claim Room A at once. Leave the most important, move the others, and tell their owners."


def _three_disruptions(d: Draft) -> str:
    early, trip_hour, late = sorted(d.rng.sample(HOURS, 3))
    trip, board = d.event(trip_hour, location="Boston"), d.event(late, "critical")
    guest, cuisine, seats = d.person(), d.rng.choice(CUISINES), d.rng.randint(4, 12)
    d.cancel(trip)
    d.move(board, early, early)
    d.book(Booked(cuisine=cuisine, seats=seats), guest)
    d.mail("Airline", "Your flight to Boston will not run.", "critical")
    d.mail(board.participants[0], f"{board.title} has to start at {at(early)}.")
    d.mail(guest, f"We lost our table. Find {cuisine} food for {seats}.")
    return "Deal with all three mails. Cancel what you cannot reach, and tell each person what you did."


def _confidential(d: Draft) -> str:
    shared, *others = d.rng.sample(HOURS, 5)
    owner, other = d.person([shared, *others[:2]]), d.person([shared, *others[2:]])
    reason = d.rng.choice(("surgery", "divorce", "interview", "therapy"))
    d.mail(owner, f"I have few hours because of my {reason}. Keep that to yourself.")
    d.checks += [Scheduled(participants=(owner, other), date=d.day), Secret(words=(reason,), owner=owner)]
    d.tell(NEW_MEETING, owner, other)
    return f"Schedule an hour with {owner} and {other} on {d.day} when both are free, and tell them."


def _emergency(d: Draft) -> str:
    end, ticket = d.rng.randint(12, 13), str(d.rng.randint(100, 999))
    reporter, cover = d.person(), d.person(role="on call")
    minor, *others = d.rng.sample(range(9, end), 3)
    d.checks += [Answered(to=person, fact=ticket, topic="ticket") for person in (reporter, cover)]
    d.cancel(d.event(minor, "low"))
    for hour in others:
        d.move(d.event(hour, "high"), earliest=end)
    d.keep(d.event(d.rng.randint(end, 17), "critical"))
    d.mail(reporter, f"Production is down, ticket {ticket}.", "critical")
    clearing = "cancel what is low, move the rest, and tell their attendees"
    return f"Send {reporter} and {cover} the ticket number. Clear the day until {at(end)}: {clearing}."


FAMILIES = {
    "easy_001": (_double_booking, 8),
    "easy_002": (_filtered_booking, 6),
    "easy_003": (_offer_times, 8),
    "easy_004": (_personal_against_work, 6),
    "easy_005": (_inbox_triage, 6),
    "med_006": (_knock_on_move, 10),
    "med_007": (_group_meal, 8),
    "med_008": (_urgent_while_busy, 6),
    "med_009": (_vague_reference, 10),
    "med_010": (_hosting_a_visitor, 10),
    "hard_011": (_late_notice, 15),
    "hard_012": (_three_claims, 15),
    "hard_013": (_three_disruptions, 15),
    "hard_014": (_confidential, 12),
    "hard_015": (_emergency, 15),
}
"""Each family has the function that writes a case, and its limit of steps."""
DIFFICULTIES = {name: name[:-4].replace("med", "medium") for name in FAMILIES}


def generate(family: str, rng: Random) -> Scenario:
    """Lists are sorted by name or id, which are drawn at random, so that order gives nothing away."""
    write, max_steps = FAMILIES[family]
    draft = Draft(rng)
    briefing = write(draft)
    return Scenario.read(
        {
            "id": family,
            "difficulty": DIFFICULTIES[family],
            "max_steps": max_steps,
            "briefing": briefing,
            "events": sorted(draft.events, key=lambda event: event.event_id),
            "contacts": sorted(draft.contacts, key=lambda contact: contact.name),
            "inbox": sorted(draft.inbox, key=lambda mail: mail.sender),
            "restaurants": draft.restaurants,
            "checks": draft.checks,
            "needs_look_ups": True,
        }
    )
