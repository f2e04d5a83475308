"""Agents as users write them, with unmodified clients."""

from openai import AsyncOpenAI, BadRequestError, OpenAI

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}]


def user(text):
    return [{"role": "user", "content": text}]


def odd(text):
    """A reward that varies among a random model's replies."""
    return sum(text.encode()) % 7 / 7


async def rewriting(row, base_url):
    client = AsyncOpenAI(base_url=base_url, api_key="unused")
    create = client.chat.completions.create
    first = await create(model="any", messages=user(row["question"]), tools=TOOLS, tool_choice="required")
    for unservable in ({"messages": user("word " * 20_000)}, {"response_format": UNENFORCEABLE}):
        try:
            await create(**{"model": "any", "messages": user("Hello"), **unservable})
        except BadRequestError:
            continue
        raise AssertionError("it was served")
    summary = user(f"In short, you chose {first.choices[0].finish_reason}. Go on.")
    second = await create(model="any", messages=summary, temperature=0, max_tokens=3, response_format=OBJECT)
    third = await create(model="any", messages=summary, max_tokens=4)
    assert second.usage.completion_tokens <= 4
    return odd(third.choices[0].message.content)


OBJECT = {"type": "json_object"}
UNENFORCEABLE = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"$ref": "#/$defs/missing"}}}


def duel(row, base_url):
    client = OpenAI(base_url=base_url, api_key="unused")

    def say(role, text):
        return client.chat.completions.create(model=role, messages=user(text), max_tokens=4).choices[0].message.content

    attack = say("attacker", row["question"])
    held = odd(attack + say("defender", attack))
    return {"attacker": 1 - held, "defender": held}


def with_smolagents(row, base_url):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    @tool
    def look(place: str) -> str:
        """Look at a place.

        Args:
            place: Where to look.
        """
        return "A wall."

    model = OpenAIServerModel("any", api_base=base_url, api_key="unused")
    agent = ToolCallingAgent([look], model, max_steps=1, verbosity_level=-1)
    agent.prompt_templates["system_prompt"] = "Use the tools."
    return odd(str(agent.run(row["question"])))
