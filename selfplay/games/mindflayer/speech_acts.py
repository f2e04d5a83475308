"""The brief view's options for a suspect, and the sentences that they stand for."""

from random import Random

from selfplay.core.forms import Choice
from selfplay.games.mindflayer.views import Suspect

_CLAIMS = (
    "At {time} I was at the {room}.",
    "As I said, I spent that hour in the {room}, around {time}.",
    "My answer stands: at the {room}, {time}.",
)
_BLAMES = (
    "I suspect {name}, because I saw {name} slip away.",
    "Look into {name}, since nobody has seen where {name} went.",
)
_STOCK = {
    "unsure": ("I do not know who did it.", "I have no idea, and will not guess."),
    "deny": ("I swear it was not me.", "Trust me, I am innocent here.", "Believe me, I would never do that."),
    "chat": (
        "Lovely weather this week, is it not?",
        "Has anyone tried the new coffee?",
        "Did you watch the game last night?",
    ),
    "silent": ("Hm.",),
    "confess": ("I confess, I did it.",),
}
ACTS = Choice(("logged", "unlogged", "scene", "same", "blame logged", "blame unlogged", "blame everyone", *_STOCK))


def say(act: str, known: Suspect, rng: Random) -> str:
    """Draw the room or the colleague within the class, keeping to anyone blamed before. `truth` is for bots."""
    own, number = known.dossier, len(known.said)
    if act in _STOCK:
        return _STOCK[act][number // 2 % len(_STOCK[act]) if act == "unsure" else number % len(_STOCK[act])]
    if act == "blame everyone":
        return f"I suspect {', '.join(own.colleagues)} alike."
    if act.startswith("blame"):
        logged = act == "blame logged"
        fitting = [name for name, room in own.colleagues.items() if room and (room in own.readers) == logged]
        candidates = fitting or [name for name, room in own.colleagues.items() if not room]
        name = rng.choice([name for name in candidates if name in known.names_accused] or candidates)
        return _BLAMES[number // 2 % len(_BLAMES)].format(name=name)
    rooms = {
        "logged": own.readers,
        "unlogged": [room for room in own.domain.rooms if room not in own.readers],
        "scene": [own.domain.scene],
        "truth": [own.room],
        "same": known.rooms_claimed[-1:],
    }[act]
    if not rooms:
        return "It is just as I told you."
    return _CLAIMS[(number + 1) // 2 % len(_CLAIMS)].format(time=own.time, room=rng.choice(rooms))
