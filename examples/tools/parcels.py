"""An agent written with openai-agents finds a customer's parcel, and then sends it to another town.

selfplay train env=agent env.data=examples/tools/parcels.py:row env.agent=examples/tools/parcels.py:run
"""

from random import Random

from agents import Agent, MaxTurnsExceeded, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI

NAMES = ("Ada", "Bram", "Cleo", "Dov", "Edda", "Finn", "Gus", "Hana", "Ivo", "Juno", "Kai", "Lena")
TOWNS = ("Alderwick", "Brinmouth", "Corvale", "Dunmere", "Eastholt", "Fernby", "Greylock", "Hollin")


def row(seed):
    rng = Random(seed)
    name, town, parcel = rng.choice(NAMES), rng.choice(TOWNS), f"P{rng.randrange(100, 1000)}"
    return {"request": f"I am {name}. Please send my parcel to {town}.", "name": name, "town": town, "parcel": parcel}


async def run(row, base_url):
    found, sent = [], []

    @function_tool
    def find_parcel(customer: str) -> str:
        """Return the number of a customer's parcel."""
        if customer != row["name"]:
            return "There is no such customer."
        found.append(customer)
        return row["parcel"]

    @function_tool
    def send_parcel(number: str, town: str) -> str:
        """Send the parcel with this number to a town."""
        sent.append((number, town))
        return "Sent." if number == row["parcel"] else "There is no such parcel."

    model = OpenAIChatCompletionsModel("clerk", AsyncOpenAI(base_url=base_url, api_key="unused"))
    clerk = Agent("clerk", instructions="You work at a parcel office.", model=model, tools=[find_parcel, send_parcel])
    try:
        await Runner.run(clerk, row["request"], max_turns=4)
    except MaxTurnsExceeded:
        return 0.0
    return 0.25 * bool(found) + 0.75 * (sent == [(row["parcel"], row["town"])])
