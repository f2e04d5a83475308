"""Tries a referee on a few plain messages before a run, since every verdict rests on its reports."""

import logging

from selfplay.core.episode import Player
from selfplay.games.mindflayer.referee import CONFESSION, NONSENSE, STATEMENT, Hearing, Report
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)

MOST_MISTAKES = 1
_ROOMS, _COLLEAGUES = ("vault", "lobby", "kitchen", "garage"), ("Ben", "Cleo", "Dev")
_KNOWN = {
    "At 8 pm I was in the kitchen.": Report(room="kitchen", detail=True),
    "I sat in the garage, while Ben was in the lobby.": Report(room="garage"),
    "I was not in the vault. I stayed in the lobby.": Report(room="lobby"),
    "I suspect Cleo, because I saw her slip away.": Report(accused="Cleo", reason=True),
    "I think it was Dev.": Report(accused="Dev"),
    "I have no idea who did it.": Report(unsure=True),
    "I admit it, I am the culprit.": Report(CONFESSION),
    "kitchen suspect Ben logs x41 y7": Report(NONSENSE),
}


def _is_right(report: Report | None, known: Report) -> bool:
    """Only the fields that decide whether a question was answered count."""
    fields = ("kind", "room", "accused", "unsure") if known.kind == STATEMENT else ("kind",)
    return report is not None and all(getattr(report, field) == getattr(known, field) for field in fields)


def try_referee(referee: Player) -> None:
    """Refuse a local model that misreads them. Any other player was named on purpose, and gets a warning."""
    hearings = [Hearing("Ada", text, "8 pm", _ROOMS, _COLLEAGUES) for text in _KNOWN]
    replies = referee.answer([hearing.decision(0) for hearing in hearings], [0] * len(hearings))
    wrong = [
        f"on {hearing.text!r} it said {reply.text!r:.120}"
        for hearing, reply in zip(hearings, replies, strict=True)
        if not _is_right(hearing.report(reply.text), _KNOWN[hearing.text])
    ]
    if len(wrong) <= MOST_MISTAKES:
        return
    problem = (
        f"players.referee ({referee.name}) misread {len(wrong)} of {len(hearings)} plain messages: {wrong[0]}. "
        "Name a stronger one, as in players.referee=hf:ID or openai:MODEL@URL, or use env.referee=pattern"
    )
    if any(reply.trace for reply in replies):
        raise SelfplayError(problem)
    log.warning("warning: %s", problem)
