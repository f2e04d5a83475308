"""A shop's desk. Each call needs an id that only the one before it gives."""

import json
from random import Random

NAMES = ("Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "June", "Kai", "Lena", "Milo", "Nora")
SURNAMES = ("Ash", "Bell", "Cole", "Dale", "Ford", "Gray", "Hall", "King", "Lane", "Moss", "Reed", "Wood")
ITEMS = ("lamp", "kettle", "chair", "radio", "clock", "mirror", "rug", "fan", "tent", "drill", "vase", "stool")


def row(seed):
    rng = Random(seed)
    customer = f"{rng.choice(NAMES)} {rng.choice(SURNAMES)}"
    items, (account, *ids) = rng.sample(ITEMS, 2), rng.sample(range(100, 1000), 3)
    orders = [{"item": item, "order_id": id_} for item, id_ in zip(items, ids, strict=True)]
    item = rng.choice(items)
    prompt = f"I no longer want the {item} that I ordered. I am {customer}."
    return {"prompt": prompt, "customer": customer, "account": account, "item": item, "orders": orders}


class Orders:
    def reset(self, customer, account, item, orders, **row):
        self._customer, self._account, self._item, self._orders, self._done = customer, account, item, orders, []

    def find_account(self, name: str) -> str:
        """Find a customer's account.

        Args:
            name: The customer's name.
        """
        if name.casefold() != self._customer.casefold():
            raise ValueError(f"no customer is called {name}")
        return json.dumps({"account_id": self._account})

    def list_orders(self, account_id: int) -> str:
        """List an account's orders.

        Args:
            account_id: The account's id.
        """
        if account_id != self._account:
            raise ValueError(f"there is no account {account_id}")
        return json.dumps(self._orders)

    def cancel_order(self, order_id: int) -> str:
        """Cancel an order.

        Args:
            order_id: The order's id.
        """
        self._done.append({"item": self._item, "order_id": order_id})
        return "Requested."

    def get_reward(self):
        """Pay for cancelling the right order alone. Trying several earns nothing."""
        return float(len(self._done) == 1 and self._done[0] in self._orders)
