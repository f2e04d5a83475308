"""Renders a logged match as lines of text, from one seat's view or the referee's."""

from collections.abc import Iterator, Mapping

from selfplay.core.state import Event
from selfplay.results.chats import told_turns, written_calls
from selfplay.results.exchanges import marks_of, paid_for, parts_in_words
from selfplay.runs.folder import Row
from selfplay.support.invisible import visible

_MAX_PROMPT = 600
_VERBS = {"assistant": " is shown as its own", "call": " is shown as its own call", "note": ""}


def story(episode: Row, seat: int | None = None, weights: Mapping[str, float] = {}) -> Iterator[str]:
    """Yield the match's narration, or each seat's prompts and replies if the game narrates nothing.

    With the `weights` of a conversation game's reward, each seat's reward is broken down into its parts.
    """
    roles, players = episode["roles"], episode["players"]
    seats = [number for number in range(len(roles)) if players[number] and seat in (None, number)]
    if seat is None:
        cast = dict.fromkeys((roles[number], players[number]) for number in seats)
        yield "Players: " + "; ".join(role if role == player else f"{role} by {player}" for role, player in cast)
    events = [Event(event["turn"], event["text"], event.get("seats")) for event in episode.get("events", ())]
    yield from (visible(event.text) for event in events if event.reaches(seat))
    for turn, news, results in () if events else told_turns(episode):
        if turn["seat"] in seats:
            yield from (_told(turn, line) for line in news)
            marks = "".join(f" [{mark}]" for mark in turn_marks(episode, turn))
            if (reply := _one_line(turn["reply"])) or "tool_calls" not in turn:
                yield f"  It replies{marks}: {reply or '(nothing)'}"
            yield from (f"  It calls{marks}: {call}" for call in visible(written_calls(turn)).splitlines())
            yield from (_told(turn, line) for line in results)
    if unreadable := [str(number) for number in seats if episode["unreadable"][number]]:
        yield f"The game could not read some replies of seat {', '.join(unreadable)}, for which there is a penalty."
    if episode.get("failure"):
        yield f"The reward failed: {_one_line(episode['failure'])}"
    rewards = dict.fromkeys(f"{roles[number]} {reward_in_words(episode, number, weights)}" for number in seats)
    yield f"Ending: {episode['ending']['reason']}. Rewards: {', '.join(rewards)}."


def _told(turn: Row, line: Row) -> str:
    text, seat = _one_line(line["content"]), f"Seat {turn['seat']} ({turn['role']})"
    if line["role"] == "tool":
        text = text if len(text) <= _MAX_PROMPT else f"{text[:_MAX_PROMPT]}..."
        return f"{seat} gets from {_one_line(line['name'])}: {text or '(nothing)'}"
    verb = _VERBS.get(line["role"], " is asked")
    return f"{seat}{verb}: {text if len(text) <= _MAX_PROMPT else f'...{text[-_MAX_PROMPT:]}'}"


def _one_line(text: str) -> str:
    return " ".join(visible(text).split())


def turn_marks(episode: Row, turn: Row) -> list[str]:
    cut = turn.get("cut") or turn.get("tokens", {}).get("cut")
    failed = turn.get("failure") or (episode.get("failure") and turn["seat"] in episode["details"].get("failed", ()))
    return marks_of(turn | {"cut": cut, "failed": failed})


def reward_in_words(episode: Row, seat: int, weights: Mapping[str, float]) -> str:
    reward, metrics = episode["rewards"][seat] or 0, episode["metrics"][seat] if weights else {}
    if not any(f"reward_{name}" in metrics for name in weights):
        return f"{reward:.3g}"
    marks = {mark for turn in episode["turns"] if turn["seat"] == seat for mark in turn_marks(episode, turn)}
    parts = paid_for(reward, metrics, weights, marks)
    return f"{reward:.3g} ({parts_in_words(parts)})" if len(parts) > 1 or parts[0]["penalty"] else f"{reward:.3g}"
