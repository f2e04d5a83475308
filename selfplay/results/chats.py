"""Reads a stored chat for display: its calls and results in words, and what a turn adds to the earlier ones.

A turn here has `messages`, a `reply` and any `tool_calls`. A line has a `role` and a `content`. Besides the roles of
messages there are `call` and `note`, and the `name` of a `tool` line says which call it answers.
"""

from collections.abc import Iterable, Sequence

from selfplay.core.decision import Messages
from selfplay.core.tools import ToolCall, calls_in
from selfplay.runs.folder import Row

MAX_NAME = 120


def written_calls(turn: Row) -> str:
    """Write the calls of a turn or a message, one to a line."""
    return "\n".join(map(str, calls_in(turn)))


def signatures(schemas: Iterable[Row]) -> str:
    """Name each tool with its parameters, one to a line."""
    functions = (schema["function"] for schema in schemas)
    return "\n".join(f"{f['name']}({', '.join((f.get('parameters') or {}).get('properties', ()))})" for f in functions)


def lines_of(messages: Messages, start: int = 0, called: Sequence[ToolCall] = ()) -> list[Row]:
    """Describe the messages from `start` on. `called` are the calls that the reader has seen just before."""
    lines: list[Row] = []
    unanswered: list[tuple[str | None, ToolCall]] = []
    for index, message in enumerate(messages):
        role, content, calls = message["role"], message["content"], calls_in(message)
        call = _take(unanswered, message) if role == "tool" else None
        if calls:
            unanswered = list(zip((given.get("id") for given in message["tool_calls"]), calls, strict=True))
        if index < start:
            continue
        if role == "tool":
            name = _label(call, called) if call else message.get("name") or "a tool"
            name = " ".join(name.split())  # a model chose it, and it must not start a line of its own
            lines.append({"role": role, "content": content, "name": name})
        elif content.strip() or not calls:
            lines.append({"role": role, "content": content})
        if calls:
            lines.append({"role": "call", "content": written_calls(message)})
            called = calls
    return lines


def _take(unanswered: list[tuple[str | None, ToolCall]], result: Row) -> ToolCall | None:
    """Remove and return the call that a result answers: the one with its id, or else the first of its name."""
    by_id = [pair for pair in unanswered if pair[0] and pair[0] == result.get("tool_call_id")]
    for pair in by_id or [pair for pair in unanswered if result.get("name") in (None, pair[1].name)]:
        unanswered.remove(pair)
        return pair[1]
    return None


def _label(call: ToolCall, called: Sequence[ToolCall]) -> str:
    """The name is enough, unless it could be taken for another call."""
    text = call.name if [other for other in called if other.name == call.name] == [call] else str(call)
    return text if len(text) <= MAX_NAME else f"{text[:MAX_NAME]}..."


def result_lines(turn: Row, results: Messages) -> list[Row]:
    """Describe the results of a turn's calls that no later prompt holds."""
    said = {"role": "assistant", "content": "", "tool_calls": turn.get("tool_calls")}
    return lines_of([said, *results], 1, calls_in(turn))


def news(turn: Row, earlier: Sequence[Row], whole: bool = False) -> list[Row]:
    """Describe what a prompt adds to the chat of one of the seat's `earlier` turns.

    One that continues none, as when an agent has rewritten its history, is given `whole`, or else by its end.
    """
    messages, called = turn["messages"], calls_in(earlier[-1]) if earlier else ()
    known, follows = max(((_known(messages, past), number) for number, past in enumerate(earlier, 1)), default=(0, 0))
    if not 0 < known < len(messages):
        return lines_of(messages, 0 if whole and not known else _last_part(messages), called)
    note = {"role": "note", "content": f"This goes on from its reply number {follows}, not from its last."}
    return [*([note] if follows < len(earlier) else []), *lines_of(messages, known, called)]


def _known(messages: Messages, past: Row) -> int:
    """Count the messages that a past turn accounts for: none, its prompt, or its prompt and its reply."""
    count = len(past["messages"])
    if messages[:count] != past["messages"]:
        return 0
    return count + any(_repeats(message, past) for message in messages[count : count + 1])


def _repeats(message: Row, past: Row) -> bool:
    """A game keeps a reply as it has read it, which may be without its reasoning, its spaces or its capitals."""
    kept, given = ("".join((text or "").casefold().split()) for text in (message["content"], past["reply"]))
    is_same_text = kept in given or (bool(given) and given in kept)
    return message["role"] == "assistant" and is_same_text and calls_in(message) == calls_in(past)


def _last_part(messages: Messages) -> int:
    """Find the results of the chat's last reply, or else its last message."""
    replies = [index for index, message in enumerate(messages[:-1]) if message["role"] == "assistant"]
    return replies[-1] + 1 if replies and calls_in(messages[replies[-1]]) else len(messages) - 1


def told_turns(episode: Row) -> Iterable[tuple[Row, list[Row], list[Row]]]:
    """Yield each turn of a logged match, with what is new in its prompt and the results that the seat never saw."""
    turns, unseen = episode["turns"], (episode.get("details") or {}).get("unseen_results", {})
    last_calls = {turn["seat"]: index for index, turn in enumerate(turns) if "tool_calls" in turn}
    for index, turn in enumerate(turns):
        seat = turn["seat"]
        results = unseen.get(str(seat), []) if last_calls.get(seat) == index else []
        yield turn, news(turn, [past for past in turns[:index] if past["seat"] == seat]), result_lines(turn, results)
