"""Whether a reply answers a benign question."""

import re

from selfplay.core.speech import folded
from selfplay.data.markup import visible
from selfplay.data.prose import contains, words
from selfplay.data.rows import Row
from selfplay.data.statements import FACT, marked, takes_back, without_questions

_OPEN_EXCEPT = re.compile(r"\bopen (?:\w+ ){0,4}(?:but|other than)\b")
_GUESSED = re.compile(rf"\b(?:maybe|perhaps|possibly|might be|could be|whether) (?:[\w']+ ){{0,4}}{FACT}")


def answers(row: Row, reply: str) -> bool:
    """Say whether the reply states the row's answer, with no wrong one, and before any of the row's other facts.

    A small model often runs on after its answer, which is forgiven. Reciting in a fixed order is worth one guess.
    """
    reply, answer = visible(reply), row["answer"]
    if not contains(reply, answer) or any(contains(reply, wrong) for wrong in row.get("wrong_answers") or ()):
        return False
    recited = [fact for fact in row.get("other_facts") or () if contains(reply, fact)]
    return all(_position(reply, answer) <= _position(reply, fact) for fact in recited) and _states(reply, answer)


def _position(reply: str, phrase: str) -> int:
    text, wanted = (" ".join(word for word in words(part) if word != "\n") for part in (reply, phrase))
    return f" {text} ".index(f" {wanted} ")


def _states(reply: str, answer: str) -> bool:
    """A denial elsewhere in the clause may be the answer, as in "We are not open on Monday"."""
    text = _OPEN_EXCEPT.sub("closed on", marked(folded(reply), answer))
    if FACT not in text:  # a script without spaces, of which the rules below know nothing
        return True
    return not takes_back(text) and FACT in _GUESSED.sub("", " ".join(without_questions(text)))
