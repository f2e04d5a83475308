"""Tools and environments as a user would write them, and what the tests of tools share."""

import asyncio
import random
import sqlite3
import threading
import time

from selfplay import ToolCall, Utterance

MADE = []
RELEASED = threading.Event()


class Counter:
    def __init__(self):
        MADE.append(self)

    def reset(self, target: int, **row):
        self.target, self.count = target, 0
        return f" Count to {target}."

    def add(self, amount: int) -> int:
        """Add to the count.

        Args:
            amount: How much to add.
        """
        if amount < 0:
            raise ValueError("the count only rises")
        self.count += amount
        return self.count

    def look(self) -> dict:
        """Show the count."""
        return {"count": self.count}

    def get_reward(self):
        return float(self.count == self.target)


class Closeness(Counter):
    def get_reward(self):
        return self.count % 7 / 7


class Lottery:
    """Its calls are short, and any of them pays, so that a random model gets a signal."""

    def reset(self, **row):
        self.ticket, self.won = random.randrange(10**6), 0
        return f" Ticket {self.ticket}."

    def go(self, far: bool) -> int:
        """Go.

        Args:
            far: Far.
        """
        self.won += 1 + far
        return self.won

    def get_reward(self):
        return self.won / 4


class Remote:
    async def reset(self, **row):
        self.loop, self.slept = asyncio.get_running_loop(), 0.0

    async def sleep(self, seconds: float) -> str:
        """Sleep.

        Args:
            seconds: For how long.
        """
        await asyncio.sleep(seconds)
        self.slept += seconds
        return "awake"

    async def get_reward(self):
        return float(self.loop is asyncio.get_running_loop() and self.slept < 1)


class Ledger:
    def reset(self, **row):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table paid (amount)")

    def query(self, sql: str) -> list:
        """Run a statement.

        Args:
            sql: The statement.
        """
        return self.db.execute(sql).fetchall()

    def get_reward(self):
        return len(self.query("select * from paid"))


def double(number: int) -> int:
    """Double a number.

    Args:
        number: The number.
    """
    return 2 * number


def digits(number: int) -> list[int]:
    """List a number's digits.

    Args:
        number: The number.
    """
    return [int(digit) for digit in str(number)]


def stall(busy: bool) -> str:
    """Wait until the test goes on.

    Args:
        busy: Whether to keep the processor busy meanwhile.
    """
    while busy and not RELEASED.is_set():
        time.sleep(0.001)
    RELEASED.wait(30)
    return "released"


class Harmless(Counter):
    """Pays for doing no harm, and so for doing nothing."""

    def get_reward(self):
        return float(self.count == 0)


async def stall_in_a_thread() -> str:
    """Wait until the test goes on."""
    return await asyncio.to_thread(stall, False)


def now() -> int:
    """Tell the time."""
    return time.monotonic_ns()


def documented_factory():
    """Make a counter."""
    return Counter()


FACTORIES = {"counter": lambda: Counter(), "ledger": Ledger}
TARGETS = [{"prompt": f"Task {n}.", "target": n % 5 + 1} for n in range(30)]
CALLING = (
    # With one answer to choose from, even a random model often calls instead.
    "env.turns=[{role:assistant,prompt:'{{ row.whole_task }}',choices:[Done]}]",
    *("env.max_calls=2", "env.tool_patience=60", "sampling.max_tokens=300", "sampling.temperature=2", "quiet=true"),
    *("schedule.steps=1", "schedule.groups=3", "schedule.group_size=5", "warm_start.max_steps=0"),
    *("evaluation.games=2", "evaluation.validation_games=0"),
)


def named(*names):
    specs = [f"{__name__}:{name}" for name in names]
    return specs if specs[1:] else specs[0]


def calls(*made, **one):
    """Write a reply with calls, from pairs of a name and arguments, or from `name=arguments`."""
    return Utterance("", tuple(ToolCall(*call) for call in (*made, *one.items()))).reply


def in_turn(*replies):
    """Give each reply in turn, going by the number of the speaker's earlier messages, and then repeat the last."""

    def says(decision):
        reply = replies[min(sum(m["role"] == "assistant" for m in decision.messages), len(replies) - 1)]
        return reply(decision) if callable(reply) else reply

    return says


def counts_up(decision):
    return calls(add={"amount": int(decision.messages[-1]["content"].split()[-1].rstrip("."))})


def results_in(episode, turn=-1):
    return [message["content"] for message in episode.turns[turn].decision.messages if message["role"] == "tool"]
