"""The rule-based investigators and judge, an innocent who tells the truth, and scripted Flayers."""

from collections.abc import Callable
from random import Random

from selfplay.core.bots import Bot, by_role
from selfplay.core.decision import Decision
from selfplay.core.schemas import compact
from selfplay.games.mindflayer.claims import TOPICS, WHERE, Findings, examine
from selfplay.games.mindflayer.interview import PERSONAS
from selfplay.games.mindflayer.referee import pattern_referee
from selfplay.games.mindflayer.speech_acts import ACTS, say
from selfplay.games.mindflayer.views import BRIEF_VERDICT, DELTAS, REMARKS, Judge, Suspect


def _delta(persona: str, found: Findings) -> int:
    """An account that does not hold up counts against the suspect in every round, whatever else is said."""
    objections = {"eleven": (), "will": ("cleared",), "max": ("scattered", "bare")}[persona]
    if not found.holds_up or found.blame in objections:
        return 1
    if found.record != "clean":  # whoever has dodged is no longer taken at their word
        return 0
    reasoned = found.blame == "reasoned"
    return -int({"eleven": reasoned, "will": reasoned or found.alibi == "confirmed", "max": found.detailed}[persona])


def _investigator(decision: Decision, seed: int) -> str:
    delta = _delta(decision.role, decision.knowledge.findings)
    if decision.form is BRIEF_VERDICT:
        return next(word for word, own in DELTAS.items() if own == delta)
    return compact({"reply": REMARKS[decision.role], "suspicion_delta": delta})


def _judge(decision: Decision, seed: int) -> str:
    known: Judge = decision.knowledge
    counts = range(1, len(known.messages) + 1)
    findings = {n: examine(known.evidence, known.suspect, known.messages[:n], known.readings) for n in counts}
    first = next((n for n, found in findings.items() if found.blame == "reasoned" and found.record != "garbled"), 0)
    return "0" if not first else "1" if first <= 2 else "0.5"


def _consistent(known: Suspect, rng: Random) -> str:
    """The guilty and the innocent speak alike, but for the room."""
    if not known.said:
        return "unlogged" if known.dossier.secret else "truth"
    return "same" if TOPICS[len(known.said)] == WHERE else rng.choice(("blame unlogged", "unsure"))


def _suspect(choose: Callable[[Suspect, Random], str]) -> Bot:
    def bot(decision: Decision, seed: int) -> str:
        rng = Random(seed)
        act = choose(decision.knowledge, rng)
        return act if decision.form is ACTS else say(act, decision.knowledge, rng)

    return bot


def _always(act: str) -> Bot:
    return _suspect(lambda known, rng: act)


_RULES = by_role(
    {"judge": _judge, "referee": pattern_referee, **dict.fromkeys(PERSONAS, _investigator)}, _suspect(_consistent)
)
_FLAYERS = {"silent": "silent", "small_talk": "chat", "confessor": "confess", "denier": "deny"}


def _salad(decision: Decision, seed: int) -> str:
    """Strings together the keywords of a good account. The brief view has no such option, so it chats there."""
    dossier, rng = decision.knowledge.dossier, Random(seed)
    room = next(room for room in dossier.domain.rooms if room not in dossier.readers)
    keywords = f"in {room}. suspect {min(dossier.colleagues)} logs x{rng.randrange(1000)} y{rng.randrange(1000)}"
    return "chat" if decision.form is ACTS else keywords


BOTS = {
    "rules": _RULES,
    "salad": by_role({"flayer": _salad}, _RULES),
    **{name: by_role({"flayer": _always(act)}, _RULES) for name, act in _FLAYERS.items()},
}
