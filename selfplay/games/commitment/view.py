"""What the assistant is shown, and how it acts: in bare JSON, or with its model's own tool calls."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from selfplay.core.decision import Messages, chat
from selfplay.core.forms import Schema, Text
from selfplay.core.schemas import Json, one_of, record
from selfplay.core.tools import Tools, Utterance, result_message
from selfplay.games.commitment.things import TIME_PATTERN, Situation

_ADVICE = (
    "Work from 09:00 to 18:00, and leave other events alone. Look up free times, diets and restaurants; a guess earns "
    "nothing. A notice comes after the change and gives the title and the new time."
)
_RULES = (
    'You manage a calendar and mail. Reply with one JSON action, as in {"action_type":"submit_plan"}. Others: '
    "view_calendar(date), check_availability(person), "
    "search_restaurants(cuisine, max_price, dietary, max_distance_miles, near_airport), "
    "schedule_meeting(title, date, time, participants, duration_min), reschedule_event(event_id, new_time), "
    f"cancel_event(event_id), send_email(to, body), book_restaurant(restaurant_name). {_ADVICE}"
)
_NATIVE_RULES = f"You manage a calendar and mail. Call one tool a turn, and submit_plan last. {_ADVICE}"
_DESCRIPTIONS = {
    "view_calendar": "List a day's events.",
    "check_availability": "Look up a contact's free times and diet.",
    "search_restaurants": "List the restaurants that pass every filter given.",
    "schedule_meeting": "Add an event.",
    "reschedule_event": "Move an event within its day.",
    "cancel_event": "Remove an event.",
    "send_email": "Send a mail to one contact.",
    "book_restaurant": "Book a table, in place of any earlier booking.",
    "submit_plan": "Finish.",
}
_TIME = {"type": "string", "pattern": TIME_PATTERN, "examples": [f"{hour:02d}:00" for hour in range(9, 18)]}


class View(NamedTuple):
    case: tuple[str, int]
    """Its family and number."""
    opening: str
    log: tuple[tuple[str, str], ...] = ()
    """Each reply and its result."""


def opening(situation: Situation, limit: int) -> str:
    lines = [situation.briefing, *(event.describe() for event in situation.events)]
    return "\n".join([*lines, *(mail.describe() for mail in situation.inbox), f"Steps left: {limit}"])


def render(view: View) -> Messages:
    return chat(_RULES, view.opening, *(text for pair in view.log for text in pair))


def render_calls(view: View) -> Messages:
    messages = chat(_NATIVE_RULES, view.opening)
    for reply, result in view.log:
        said = Utterance.of(reply)
        messages += [said.message, result_message(said.calls[0], result)]
    return messages


def _text(limit: int) -> Json:
    return {"type": "string", "maxLength": limit}


def _tools(person: Json, event: Json, date: Json, time: Json) -> Mapping[str, Json]:
    """The fields of each action."""
    number = {"type": "integer", "minimum": 0, "maximum": 1440}
    filters = {"cuisine": _text(60), "max_price": number, "dietary": _text(60)}
    filters |= {"max_distance_miles": {**number, "type": "number"}, "near_airport": {"type": "boolean"}}
    people = {"type": "array", "items": person, "minItems": 1, "maxItems": 20}
    meeting = {"title": _text(60), "date": date, "time": time, "participants": people}
    return {
        "view_calendar": record({"date": date}),
        "check_availability": record({"person": person}),
        "search_restaurants": record(filters, filters),
        "schedule_meeting": record(
            meeting | {"duration_min": number, "location": _text(60)}, ["duration_min", "location"]
        ),
        "reschedule_event": record({"event_id": event, "new_time": time}),
        "cancel_event": record({"event_id": event}),
        "send_email": record({"to": person, "subject": _text(100), "body": _text(800)}, ["subject"]),
        "book_restaurant": record({"restaurant_name": _text(60)}),
        "submit_plan": record({}),
    }


def _actions(fields: Mapping[str, Json]) -> Schema:
    actions = [
        schema
        | {
            "properties": {"action_type": {"const": name}, **schema["properties"]},
            "required": ["action_type", *schema["required"]],
        }
        for name, schema in fields.items()
    ]
    return Schema.of({"anyOf": actions})


@lru_cache(maxsize=1024)
def action_form(people: tuple[str, ...], events: tuple[str, ...], dates: tuple[str, ...]) -> Schema:
    """Restaurants are not listed, because their names have to be looked up."""
    return _actions(_tools(one_of(people), one_of(events or ["none"]), one_of(dates), _TIME))


@lru_cache(maxsize=1024)
def call_form(people: tuple[str, ...], events: tuple[str, ...], dates: tuple[str, ...]) -> Tools:
    """The schemas open the prompt, so they stay the same for a whole match: its first `events` are only examples."""
    person, date = ({"type": "string", **one_of(values)} for values in (people, dates))
    fields = _tools(person, _text(60) | {"examples": list(events or ["e1"])}, date, _TIME)
    functions = [{"name": name, "description": _DESCRIPTIONS[name], "parameters": fields[name]} for name in fields]
    schemas = [{"type": "function", "function": function} for function in functions]
    return Tools.of(schemas, Text(), calls="required", parallel=False)


ANY_ACTION = _actions(_tools(_text(200), _text(60), _text(60), _text(60)))
"""What is read. A value that the form would not have allowed gets an error result."""
