"""The `tools` workload's task: one environment class for every side, and an agent that loops over it."""

import json
from functools import cache
from inspect import getmembers, isfunction
from random import Random
from typing import Any

from transformers.utils import get_json_schema
from workloads import random_words

DONE = '"status": "done"'
"""In every result but an error."""


def rows(split: str = "train", count: int = 64) -> list[dict[str, Any]]:
    questions = (random_words(Random(f"{split} {index}"), 32) for index in range(count))
    return [{"prompt": [{"role": "user", "content": question}]} for question in questions]


class Helpdesk:
    """Results and the reward are noise that depends on the calls, so they differ within every group."""

    def reset(self, **row: Any) -> None:
        self._calls: list[tuple[Any, ...]] = []

    def get_reward(self) -> float:
        return Random(repr(self._calls)).random()

    def _result(self, *arguments: Any) -> str:
        self._calls.append(arguments)
        return json.dumps({"status": "done", "details": random_words(Random(repr(self._calls)), 16)})

    def search_orders(self, query: str, limit: int = 5) -> str:
        """Search the customer's orders, and list the best matches.

        Args:
            query: Words from the name of an item, or from the notes on an order.
            limit: The most orders to list.
        """
        return self._result(query, limit)

    def get_order(self, order: int) -> str:
        """Read an order's items, its payments and the notes on it.

        Args:
            order: The number of the order.
        """
        return self._result(order)

    def track_parcel(self, order: int) -> str:
        """Ask the carrier where an order's parcel is, and when it should arrive.

        Args:
            order: The number of the order.
        """
        return self._result(order)

    def change_address(self, order: int, street: str, city: str) -> str:
        """Send an order to another address, if it has not yet left the warehouse.

        Args:
            order: The number of the order.
            street: The street and the house number.
            city: The city, with its postal code.
        """
        return self._result(order, street, city)

    def cancel_order(self, order: int, reason: str) -> str:
        """Cancel an order that has not been sent, and release its payment.

        Args:
            order: The number of the order.
            reason: Why the customer no longer wants it.
        """
        return self._result(order, reason)

    def refund(self, order: int, cents: int) -> str:
        """Pay back all or part of an order, to the card that paid for it.

        Args:
            order: The number of the order.
            cents: The amount, which may not exceed what was paid.
        """
        return self._result(order, cents)

    def add_note(self, order: int, text: str) -> str:
        """Leave a note on an order for other staff. The customer does not see it.

        Args:
            order: The number of the order.
            text: What was agreed, in one sentence.
        """
        return self._result(order, text)

    def check_stock(self, item: str, warehouse: str = "nearest") -> str:
        """Count the units of an item that are ready to send, and say when more are due.

        Args:
            item: The item's name, as it stands on an order.
            warehouse: The town of the warehouse to ask.
        """
        return self._result(item, warehouse)

    def escalate(self, summary: str, urgent: bool = False) -> str:
        """Hand the case to a person, when no other tool can settle it.

        Args:
            summary: What the customer wants, and what has been tried.
            urgent: Whether it needs an answer today.
        """
        return self._result(summary, urgent)


@cache
def schemas() -> list[Any]:
    names = [name for name, _ in getmembers(Helpdesk, isfunction) if name[0] != "_"]
    return [get_json_schema(getattr(Helpdesk(), name)) for name in names if name not in ("reset", "get_reward")]


def agent(row: dict[str, Any], base_url: str) -> float:
    from openai import OpenAI

    desk, messages = Helpdesk(), list(row["prompt"])
    desk.reset(**row)
    with OpenAI(base_url=base_url, api_key="unused") as client:
        while True:
            message = client.chat.completions.create(model="any", messages=messages, tools=schemas()).choices[0].message
            if not message.tool_calls:
                return desk.get_reward()
            messages.append(message)
            for call in message.tool_calls:
                assert call.type == "function"
                result = getattr(desk, call.function.name)(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
