"""A reply as its author wrote it, which is how rewards get it."""

import re
from collections.abc import Sequence

from selfplay.core.episode import Reply
from selfplay.core.forms import THINK_CLOSE, THINK_OPEN

_OPENS_WITH_REASONING = re.compile(rf"\s*{THINK_OPEN}(.*?)(?:{THINK_CLOSE}\n*|\Z)", re.DOTALL | re.IGNORECASE)
_CLOSES_REASONING = re.compile(rf"((?:(?!{THINK_OPEN}).)*?){THINK_CLOSE}\n*", re.DOTALL)
"""Some chat templates open the block themselves."""


class Written(str):
    """The visible part of a reply, unedited."""

    reasoning: str = ""
    """The private reasoning before it, without its tags."""
    cut: bool = False
    """The reply or its reasoning reached the token limit."""
    whole: str = ""
    """All that was written, with the reasoning and its tags."""
    token_ids: Sequence[int] = ()
    """The ids that a model drew. For any other player these are the reply's bytes."""


def written(reply: Reply, move: str | None = None) -> Written:
    """`move` is what a choice or a schema made of the reply, and then stands for its visible part."""
    text, reasoning, whole = reply.text, reply.reasoning, reply.whole or reply.text
    if reasoning and not reply.whole:  # a server has taken the tags off
        whole = f"{THINK_OPEN}\n{reasoning}\n{THINK_CLOSE}\n{text}"
    elif not reasoning and (block := _OPENS_WITH_REASONING.match(text) or _CLOSES_REASONING.match(text)):
        text, reasoning = text[block.end() :], block[1]
    result = Written(text if move is None else move)
    result.reasoning, result.cut, result.whole = reasoning.strip(), reply.cut, whole
    if trace := reply.trace:
        result.token_ids = tuple(trace.reply[draw.offset] for draw in trace.sampled)
    else:
        result.token_ids = whole.encode(errors="replace")
    return result
