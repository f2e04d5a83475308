"""Times a training step with many agents in flight, whose tools each sleep for a random time.

It prints the step beside its two lower bounds: the slowest match's sleeps, and the same step without sleeps.
Every agent checks that it got one reply for each request, and the match's record that each request was its own.
"""

import argparse
import asyncio
import statistics
import time
from random import Random
from typing import Any

from openai import AsyncOpenAI

from selfplay.commands.compose.composition import compose_config
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer

GROUP_SIZE = 8


def row(seed: int) -> dict[str, str]:
    return {"question": f"Where is parcel {seed}?"}


class Sleeper:
    """Asks `calls` times, sleeps after each reply as a tool would, and then asks once more."""

    def __init__(self, calls: int) -> None:
        self.calls, self.longest_sleep = calls, 0.0
        self.slept: list[float] = []
        self.heard: list[list[tuple[str, str]]] = []
        self._rng = Random(0)

    async def __call__(self, row: dict[str, Any], base_url: str) -> float:
        sleeps = [self._rng.uniform(0, self.longest_sleep) for _ in range(self.calls)]
        client = AsyncOpenAI(base_url=base_url, api_key="unused")
        messages, heard = [{"role": "user", "content": row["question"]}], []
        for seconds in (*sleeps, 0.0):
            answer = await client.chat.completions.create(model="assistant", messages=messages)
            heard.append((messages[-1]["content"], reply := answer.choices[0].message.content))
            await asyncio.sleep(seconds)
            result = f"Shelf {self._rng.randrange(10**6):06}"  # unlike any other match's
            messages = [*messages, {"role": "assistant", "content": reply}, {"role": "user", "content": result}]
        self.slept.append(sum(sleeps))
        self.heard.append(heard)
        return sum(reply.encode()) % 2


def timed_step(trainer: Trainer, agent: Sleeper, longest_sleep: float, seed: int) -> tuple[float, float]:
    """Return the seconds of a step and those that its slowest match slept."""
    agent.longest_sleep, agent.slept, agent.heard = longest_sleep, [], []
    started = time.perf_counter()
    episodes, _ = trainer.step(trainer.experiment.phases[0], seed)
    seconds = time.perf_counter() - started
    recorded = [[(asked.messages[-1]["content"], reply.text) for asked, reply in e.turns] for e in episodes]
    if sorted(recorded) != sorted(agent.heard) or any(len(turns) != agent.calls + 1 for turns in recorded):
        raise SystemExit("a request was lost or crossed")
    return seconds, max(agent.slept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=256)
    parser.add_argument("--calls", type=int, default=4, help="of tools, in each match")
    parser.add_argument("--sleep", type=float, default=1.0, help="the longest that a tool sleeps, in seconds")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*", help="such as model=smollm2_135m")
    arguments = parser.parse_args()
    groups = max(1, arguments.agents // GROUP_SIZE)
    settings = [
        *("env=agent", f"env.data={__file__}:row", f"env.agent={{name:'{__file__}:Sleeper',calls:{arguments.calls}}}"),
        *("model=tiny", "logger=none", "sampling.max_tokens=8", f"matches_in_flight={groups * GROUP_SIZE}"),
        *(f"schedule.groups={groups}", f"schedule.group_size={GROUP_SIZE}"),
    ]
    trainer = Trainer(Experiment.read(compose_config("train", [*settings, *arguments.overrides])))
    agent = trainer.experiment.game.plugins["agent"]
    timed_step(trainer, agent, 0.0, 0)
    runs = [
        (*timed_step(trainer, agent, arguments.sleep, seed), timed_step(trainer, agent, 0.0, seed)[0])
        for seed in range(1, arguments.repeats + 1)
    ]
    print(f"{groups * GROUP_SIZE} agents, {arguments.calls + 1} requests each; none was lost or crossed")
    names = "a step with sleeps", "the slowest match's sleeps", "the step without sleeps"
    for name, values in zip(names, zip(*runs, strict=True), strict=True):
        print(f"{name}: {statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
