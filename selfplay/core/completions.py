"""Turns a match over a row of data into rows of the run's table of completions, one for each reply."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from selfplay.core.episode import Episode, Reply

Completion = dict[str, Any]
MAX_FIELD = 10_000
"""A row's field is kept up to so many characters, since one may hold megabytes of test cases."""


def completions_of(episode: Episode, paid_roles: Collection[str], evaluated: Collection[int] = ()) -> list[Completion]:
    """`evaluated` are the seats that a held-out match measures."""
    if (source := episode.source) is None or not episode.turns:
        return []
    match = {
        "deal": episode.group,
        "case": episode.case,
        "source": source.where,
        "row": json.dumps({name: _kept(value) for name, value in source.columns.items()}, ensure_ascii=False),
        "text": str(episode.turns[0].decision.messages[-1]["content"]),
        "ending": episode.ending.reason,
    }
    utterances = [turn.said for turn in episode.turns]
    last_turns = {turn.decision.seat: index for index, turn in enumerate(episode.turns)}
    last_calls = {episode.turns[index].decision.seat: index for index, said in enumerate(utterances) if said.calls}
    unseen = episode.details.get("unseen_results", {})
    completions = []
    for index, (decision, reply) in enumerate(episode.turns):
        seat, said = decision.seat, utterances[index]
        attempt, suite = source.branches[seat]
        is_paid = episode.counts and decision.role in paid_roles
        # A step on the way carries no reward, or a mean over rows would count a match once for each call.
        is_step = (source.in_steps or bool(said.calls)) and index < last_turns[seat]
        results = unseen.get(str(seat), ()) if last_calls.get(seat) == index else ()
        completions.append(
            {
                **match,
                "turn": index,
                "attempt": attempt,
                "suite": suite,
                "role": decision.role,
                "player": episode.players[seat],
                "evaluated": seat in evaluated,
                "prompt": list(map(_message, decision.messages)),
                "reply": said.content,
                "tool_calls": [call._asdict() for call in said.calls] or None,
                "unseen_results": list(map(_message, results)) or None,
                "reasoning": reply.reasoning,
                "tokens": length_of(reply),
                "reward": episode.returns[seat] if is_paid and not is_step else None,
                "advantage": episode.advantages.get(index),
                "metrics": {} if is_step else _without_suffix(episode.metrics[seat], suite),
                "cut": reply.cut,
                "unreadable": index in episode.unreadable_turns,
                "failed": seat in episode.details.get("failed", ()) if is_paid else bool(reply.failure),
                "failure": reply.failure or episode.failure,
            }
        )
    return completions


def _message(message: Mapping[str, Any]) -> dict[str, Any]:
    texts = {key: str(message[key]) for key in ("role", "content", "name", "tool_call_id") if key in message}
    return texts | ({"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {})


def length_of(reply: Reply) -> int | None:
    """Count a language model's tokens, without the one that ends the reply."""
    return len(reply.trace.reply) - 1 if reply.trace and reply.trace.version else None


def _without_suffix(metrics: Mapping[str, float], suite: str) -> dict[str, float]:
    return {name.removesuffix(f"_{suite}") if suite else name: float(value) for name, value in metrics.items()}


def _kept(value: Any) -> Any:
    """Return a field as JSON can hold it, or the beginning of its text if it is too long."""
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, default=plain, skipkeys=True, ensure_ascii=False)
    if len(text) > MAX_FIELD:
        return f"{text[:MAX_FIELD]}..."
    return value if isinstance(value, str) else json.loads(text)


def plain(value: Any) -> Any:
    """Stand in for a value that JSON cannot hold."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return value.tolist() if hasattr(value, "tolist") else str(value)
