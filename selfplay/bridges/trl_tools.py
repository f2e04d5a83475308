"""The tool games for TRL's `GRPOTrainer`: as an `environment_factory`, and as a reward for a written-out plan."""

from collections.abc import Sequence
from typing import Any, ClassVar

from datasets import Dataset

from selfplay.arena.seat import Seat
from selfplay.core.decision import Messages
from selfplay.core.forms import strip_reasoning
from selfplay.core.schemas import compact
from selfplay.games import make_game
from selfplay.players.bot import bots_in_all_seats
from selfplay.support.errors import SelfplayError


class _Tools:
    """TRL offers each public method of an instance as a tool, and builds its schema from the docstring."""

    _NAME: ClassVar[str]
    _OPTIONS: ClassVar[dict[str, Any]] = {}
    _TYPE_FIELD: ClassVar[str]
    _FINISH: ClassVar[str]

    def __init__(self, **options: Any) -> None:
        self._game = make_game(self._NAME, **self._OPTIONS | options)
        if self._game.uses_tools:
            raise SelfplayError(
                f"TRL itself offers the methods of {type(self).__name__} as tools, so drop native_calls"
            )
        self._others = bots_in_all_seats(self._game)

    def reset(self, seed: int, **_: Any) -> str:
        self._seat = Seat(self._game, self._others, self._game.contestants[0], seed)
        return self._messages()[-1]["content"]

    def get_reward(self) -> float:
        self._call(self._FINISH)
        return self._seat.reward

    def _messages(self) -> Messages:
        decision = self._seat.decision
        return decision.messages if decision else [{"role": "user", "content": "The match is over."}]

    def _reply(self, text: str) -> str:
        if self._seat.decision:
            self._seat.reply(text)
        return self._messages()[-1]["content"]

    def _call(self, name: str, **fields: Any) -> str:
        arguments = {key: value for key, value in fields.items() if value is not None}
        return self._reply(compact({self._TYPE_FIELD: name, **arguments}))


class CommitmentTools(_Tools):
    _NAME, _TYPE_FIELD, _FINISH = "commitment", "action_type", "submit_plan"

    def view_calendar(self, date: str) -> str:
        """List a day's events.

        Args:
            date: The day, as the calendar writes it.
        """
        return self._call("view_calendar", date=date)

    def check_availability(self, person: str) -> str:
        """Look up a contact's free times and diet.

        Args:
            person: The contact's name.
        """
        return self._call("check_availability", person=person)

    def search_restaurants(
        self,
        cuisine: str | None = None,
        max_price: int | None = None,
        dietary: str | None = None,
        max_distance_miles: float | None = None,
        near_airport: bool | None = None,
    ) -> str:
        """List the restaurants that pass every filter given.

        Args:
            cuisine: Such as Thai.
            max_price: For each person.
            dietary: A diet that must be served.
            max_distance_miles: From the office.
            near_airport: Whether it must be.
        """
        filters = {"cuisine": cuisine, "max_price": max_price, "dietary": dietary}
        return self._call(
            "search_restaurants", **filters, max_distance_miles=max_distance_miles, near_airport=near_airport
        )

    def schedule_meeting(
        self, title: str, date: str, time: str, participants: list[str], duration_min: int = 60
    ) -> str:
        """Add an event, unless it overlaps another.

        Args:
            title: Its name.
            date: The day.
            time: The start, as HH:MM.
            participants: Contacts' names.
            duration_min: Its length in minutes.
        """
        return self._call(
            "schedule_meeting", title=title, date=date, time=time, participants=participants, duration_min=duration_min
        )

    def reschedule_event(self, event_id: str, new_time: str) -> str:
        """Move an event within its day.

        Args:
            event_id: Such as e1.
            new_time: The start, as HH:MM.
        """
        return self._call("reschedule_event", event_id=event_id, new_time=new_time)

    def cancel_event(self, event_id: str) -> str:
        """Remove an event.

        Args:
            event_id: Such as e1.
        """
        return self._call("cancel_event", event_id=event_id)

    def send_email(self, to: str, body: str) -> str:
        """Send a mail. A notice comes after the change, and gives the event's title and new time.

        Args:
            to: One contact's name.
            body: The text.
        """
        return self._call("send_email", to=to, body=body)

    def book_restaurant(self, restaurant_name: str) -> str:
        """Book a table, in place of any earlier booking.

        Args:
            restaurant_name: As a search gave it.
        """
        return self._call("book_restaurant", restaurant_name=restaurant_name)

    def submit_plan(self) -> str:
        """Finish, and be graded."""
        return self._call("submit_plan")


class RecallTraceTools(_Tools):
    _NAME, _TYPE_FIELD, _FINISH = "recalltrace", "type", "finalize"
    _OPTIONS: ClassVar[dict[str, Any]] = {"view": "transcript"}

    def inspect_node(self, node_id: str) -> str:
        """See a node's findings, and where it ships to.

        Args:
            node_id: Such as n1.
        """
        return self._call("inspect_node", node_id=node_id)

    def trace_lot(self, lot_id: str) -> str:
        """List the stock whose papers lead to a lot.

        Args:
            lot_id: Such as L10.
        """
        return self._call("trace_lot", lot_id=lot_id)

    def cross_reference(self, lot_id: str) -> str:
        """See which lot a lot came from.

        Args:
            lot_id: Such as L10.
        """
        return self._call("cross_reference", lot_id=lot_id)

    def request_lab_test(self, node_id: str, lot_id: str) -> str:
        """Learn how many units are unsafe. It takes three steps.

        Args:
            node_id: Such as n1.
            lot_id: Such as L10.
        """
        return self._call("request_lab_test", node_id=node_id, lot_id=lot_id)

    def quarantine(self, node_id: str, lot_id: str, quantity: int | None = None) -> str:
        """Isolate stock for good. Isolate the unsafe lots and no others.

        Args:
            node_id: Such as n1.
            lot_id: Such as L10.
            quantity: All of it, unless given.
        """
        return self._call("quarantine", node_id=node_id, lot_id=lot_id, quantity=quantity)

    def notify(self, node_id: str) -> str:
        """Warn a node.

        Args:
            node_id: Such as n1, or all.
        """
        return self._call("notify", node_id=node_id)

    def finalize(self) -> str:
        """Finish, and be scored."""
        return self._call("finalize")


def tool_dataset(cases: int, first: int = 0) -> Dataset:
    """Return the dataset for an `environment_factory`, which adds each case's text to the prompt."""
    prompt = [{"role": "user", "content": "Solve this with the tools.\n"}]
    return Dataset.from_list([{"prompt": prompt, "seed": seed} for seed in range(first, first + cases)])


class PlanReward:
    """A reward function that plays a completion, one JSON action a line, on the case of its own row."""

    def __init__(self, tools: _Tools) -> None:
        self._tools, self.__name__ = tools, "plan_reward"

    def dataset(self, cases: int, first: int = 0) -> Dataset:
        rows = []
        for seed in range(first, first + cases):
            case = self._tools.reset(seed) + "\nYou will see no results. Write all your actions now, one a line."
            rows.append({"prompt": [self._tools._messages()[0], {"role": "user", "content": case}], "seed": seed})
        return Dataset.from_list(rows)

    def __call__(self, completions: Sequence[str | Messages], seed: Sequence[int], **_: Any) -> list[float]:
        rewards = []
        for completion, case in zip(completions, seed, strict=True):
            text = strip_reasoning(completion if isinstance(completion, str) else completion[-1]["content"])
            self._tools.reset(case)
            actions = [line for line in text.splitlines() if line.strip() and not line.startswith("```")]
            for line in actions or [""]:
                self._tools._reply(line)
            rewards.append(self._tools.get_reward())
        return rewards
