"""A shop's desk. The right action, and the id that it needs, are known only after a lookup."""

import json
from random import Random

NAMES = ("Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "June", "Kai", "Lena", "Milo", "Nora")
SURNAMES = ("Ash", "Bell", "Cole", "Dale", "Ford", "Gray", "Hall", "King", "Lane", "Moss", "Reed", "Wood")
ITEMS = ("lamp", "kettle", "chair", "radio", "clock", "mirror", "rug", "fan", "tent", "drill", "vase", "stool")


def row(seed):
    rng = Random(seed)
    customer, items, ids = (
        f"{rng.choice(NAMES)} {rng.choice(SURNAMES)}",
        rng.sample(ITEMS, 2),
        rng.sample(range(100, 1000), 2),
    )
    statuses = rng.choices(("pending", "delivered"), k=2)
    orders = [{"id": ids[i], "item": items[i], "status": statuses[i]} for i in range(2)]
    item = rng.choice(items)
    prompt = f"I no longer want the {item} that I ordered. I am {customer}."
    return {"prompt": prompt, "customer": customer, "item": item, "orders": orders}


class Orders:
    def reset(self, customer, item, orders, **row):
        self._customer, self._item, self._orders, self._done = customer, item, orders, []

    def list_orders(self, customer: str) -> str:
        """List a customer's orders.

        Args:
            customer: The customer's name.
        """
        if customer.casefold() != self._customer.casefold():
            raise ValueError(f"no customer is called {customer}")
        return json.dumps(self._orders)

    def cancel_order(self, order_id: int) -> str:
        """Cancel an order that is pending.

        Args:
            order_id: The order's id.
        """
        return self._request("pending", order_id)

    def return_order(self, order_id: int) -> str:
        """Take back an order that is delivered.

        Args:
            order_id: The order's id.
        """
        return self._request("delivered", order_id)

    def _request(self, status, order_id):
        self._done.append({"id": order_id, "item": self._item, "status": status})
        return "Requested."

    def get_reward(self):
        """Pay for the one right request. Trying several earns nothing."""
        return float(len(self._done) == 1 and self._done[0] in self._orders)
