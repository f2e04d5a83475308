"""Finds a plan from a case's checks, and proves it by playing it."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Any

from selfplay.games.commitment import grading
from selfplay.games.commitment.checks import (
    BOOKING,
    NEW_MEETING,
    Answered,
    Booked,
    Cancelled,
    InOrder,
    MailCheck,
    Moved,
    Offered,
    Scheduled,
    Told,
    new_meetings,
)
from selfplay.games.commitment.desk import SUBMIT, Action, Desk
from selfplay.games.commitment.scenario import Scenario
from selfplay.games.commitment.things import Event, Filters
from selfplay.support.errors import SelfplayError

MAX_CALENDARS = 20_000
NEW_TITLE = "Meeting"


def _action(action_type: str, **fields: Any) -> Action:
    return {"action_type": action_type, **{name: value for name, value in fields.items() if value is not None}}


def _look_ups(scenario: Scenario) -> Iterator[Action]:
    """Whatever the plan relies on and the opening does not show."""
    people = [person for check in scenario.checks for person in check.look_ups(scenario)]
    return (_action("check_availability", person=person) for person in dict.fromkeys(people))


def _starts(desk: Desk, check: Moved | Scheduled | Offered) -> list[str]:
    """List the half hours, and then any other time at which someone concerned is free."""
    listed = [time for contact, date in check.attendance(desk.situation) for time in contact.availability.get(date, ())]
    return list(dict.fromkeys([*check.starts(), *listed]))


def _placements(desk: Desk, checks: Sequence[Moved | Scheduled]) -> Iterator[list[Action] | None]:
    """Depth first over which event goes next and when. Each calendar tried yields None, and a whole plan itself."""
    if not checks:
        yield None if desk.has_overlap else []
    for check in checks:
        for time in _starts(desk, check):
            if isinstance(check, Moved):
                event = desk.originals[check.event].at(time)
                action = _action("reschedule_event", event_id=check.event, new_time=time)
            else:
                fields = {"title": NEW_TITLE, "date": check.date, "time": time, "participants": check.participants}
                length = check.duration_min
                event = Event.model_construct(event_id=f" {len(checks)}", duration_min=length, **fields)  # type: ignore[arg-type]
                fields |= {"participants": list(check.participants)}
                action = _action("schedule_meeting", **fields, duration_min=None if length == 60 else length)
            yield None
            if event != desk.originals.get(event.event_id) and check.suits(desk, event) and not desk.clash(event):
                after = copy(desk)
                after.calendar = {**desk.calendar, event.event_id: event}
                for rest in _placements(after, [other for other in checks if other is not check]):
                    yield None if rest is None else [action, *rest]


def _booking(desk: Desk, check: Booked) -> Iterator[Action]:
    filters = {name: getattr(check, name) for name in Filters.model_fields}
    diets = [guest.dietary for guest in map(desk.situation.contact, check.guests) if guest and guest.dietary]
    filters["dietary"] = check.dietary or next(iter(diets), None)
    if (miles := check.max_distance_miles) is not None and miles.is_integer():
        filters["max_distance_miles"] = int(miles)
    yield _action("search_restaurants", **filters)
    for place in islice((place for place in desk.situation.restaurants if check.serves(desk, place)), 1):
        yield _action("book_restaurant", restaurant_name=place.name)


def _sentence(desk: Desk, check: MailCheck) -> str:
    if isinstance(check, Answered):
        return f"The {check.topic} is {check.fact}."
    if isinstance(check, Offered):
        times = [time for time in _starts(desk, check) if check.is_open(desk, time)][: check.count]
        return f"I can do {', '.join(times)}."
    assert isinstance(check, Told)
    if check.about == BOOKING:
        return f"I booked {desk.booking.name if desk.booking else 'nothing'}."
    if check.about == NEW_MEETING:
        return " ".join(
            f"{event.title} is at {event.time}." for event in new_meetings(desk) if check.to in event.participants
        )
    now = desk.calendar.get(check.about)
    return f"{desk.originals[check.about].title} is {f'at {now.time}' if now else 'cancelled'}."


def _steps(scenario: Scenario, desk: Desk) -> Iterator[Action]:
    """Each action must be played on `desk` before the next is taken."""
    checks = scenario.checks
    yield from _look_ups(scenario)
    yield from (_action("cancel_event", event_id=check.event) for check in checks if isinstance(check, Cancelled))
    tried = islice(
        _placements(desk, [check for check in checks if isinstance(check, Moved | Scheduled)]), MAX_CALENDARS
    )
    yield from next((plan for plan in tried if plan is not None), [])
    for check in checks:
        yield from _booking(desk, check) if isinstance(check, Booked) else ()
    order = [person for check in checks if isinstance(check, InOrder) for person in check.people]
    mails = [check for check in checks if isinstance(check, MailCheck)]
    for person in dict.fromkeys([*order, *(check.to for check in mails)]):
        if body := " ".join(_sentence(desk, check) for check in mails if check.to == person):
            yield _action("send_email", to=person, body=body)
    yield SUBMIT


def solve(scenario: Scenario) -> tuple[Action, ...]:
    """A plan that gets the top grade with no action refused."""
    desk, plan = Desk(scenario), []
    for action in _steps(scenario, desk):
        desk.act(action)
        plan.append(action)
    failed = grading.unmet(scenario, desk)
    problems = [
        f"checks.{index} ({check.type}) cannot be met" for index, check in enumerate(scenario.checks) if check in failed
    ]
    if desk.has_overlap:
        problems.append("events: some still overlap once the checks are met")
    problems += [f"checks: none has {promise.to_whom} told about {promise.description}" for promise in desk.violations]
    if len(plan) > scenario.max_steps:
        problems.append(f"max_steps: the plan takes {len(plan)}")
    if problems or desk.refusals:
        raise SelfplayError(f"the solver finds no plan. {'; '.join(problems) or 'An action was refused'}")
    return tuple(plan)
