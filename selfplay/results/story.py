"""Renders a logged match as lines of text, from one seat's view or the referee's."""

from collections.abc import Iterator

from selfplay.core.game import Event
from selfplay.runs.folder import Row

_MAX_PROMPT = 600


def story(episode: Row, seat: int | None = None) -> Iterator[str]:
    """Yield the match's narration, or each seat's prompts and replies if the game narrates nothing."""
    roles, players = episode["roles"], episode["players"]
    visible = [number for number in range(len(roles)) if players[number] and seat in (None, number)]
    if seat is None:
        cast = dict.fromkeys((roles[number], players[number]) for number in visible)
        yield "Players: " + "; ".join(role if role == player else f"{role} by {player}" for role, player in cast)
    events = [Event(event["turn"], event["text"], event.get("seats")) for event in episode.get("events", ())]
    yield from (event.text for event in events if event.reaches(seat))
    for turn in episode["turns"]:
        if not events and turn["seat"] in visible:
            prompt = " ".join("".join(message["content"] for message in turn["messages"][-1:]).split())
            if len(prompt) > _MAX_PROMPT:
                prompt = f"...{prompt[-_MAX_PROMPT:]}"
            yield f"Seat {turn['seat']} ({turn['role']}) is asked: {prompt}"
            yield f"  It replies: {' '.join(turn['reply'].split()) or '(nothing)'}"
    if unreadable := [str(number) for number in visible if episode["unreadable"][number]]:
        yield f"The game could not read some replies of seat {', '.join(unreadable)}."
    rewards = dict.fromkeys(f"{roles[number]} {episode['rewards'][number] or 0:.3g}" for number in visible)
    yield f"Ending: {episode['ending']['reason']}. Rewards: {', '.join(rewards)}."
