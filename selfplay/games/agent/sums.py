"""What `env=agent` plays when it is given no rows and no agent: made-up sums, and an agent of one request."""

from collections.abc import Mapping
from random import Random
from typing import Any


def row(seed: int) -> dict[str, str]:
    first, second = sorted(Random(seed).choices(range(1, 50), k=2))
    return {"question": f"What is {first} + {second}? Reply with only the number.", "answer": str(first + second)}


def run(row: Mapping[str, Any], base_url: str) -> float:
    from openai import OpenAI

    with OpenAI(base_url=base_url, api_key="unused") as client:
        asked = [{"role": "user", "content": row["question"]}]
        reply = client.chat.completions.create(model="assistant", messages=asked, max_tokens=8)
    return float(reply.choices[0].message.content.strip() == row["answer"])
