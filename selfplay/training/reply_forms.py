"""Measures how many of a step's free-text replies have one form, whichever row they answer.

A form is the words that nearly all replies share. A reply has it if it adds little but words from its own prompt.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode, Turn
from selfplay.core.forms import Text
from selfplay.core.game import Game
from selfplay.core.tools import Tools

SHARED_BY = 0.75
"""A word belongs to the form if this share of the replies have it, and a reply needs this share of the form."""
NEW_WORDS = 0.1
SHORTEST_TEMPLATE = 4
"""With fewer fixed words around the row's own, as in "Destination: Paris", it is only a way to write an answer."""

_WORD = re.compile(r"[^\W_\u2e80-\u9fff]+|[\u2e80-\u9fff]")  # Chinese and Japanese have no spaces
_STRETCHED = re.compile(r"(\D{1,8}?)\1{2,}")

Words = frozenset[str]


class Answer(NamedTuple):
    case: str
    words: Words
    copied: Words
    """Those of its words that its prompt has."""
    reference: Words
    """The words of the reference bot's reply, which is the row's right answer if it has one."""
    echoes: bool
    """It repeats its prompt, and so holds any answer that the prompt does."""


def words_of(text: str) -> Words:
    """Ignore case, order and repetition, and punctuation unless there is nothing else."""
    words = set(_WORD.findall(text.casefold()) or "".join(text.split()))
    return frozenset(_STRETCHED.sub(r"\1\1\1", word) for word in words)


def form_metrics(game: Game, episodes: Sequence[Episode], policy: str, ranks: Ranks) -> dict[str, float]:
    """Every rank must call this. It needs free-text replies to at least two rows."""
    matches = [answer for part in ranks.gather(list(_answers(game, episodes, policy))) for answer in part]
    answers = list(filter(None, matches))
    if len({answer.case for answer in answers}) < 2:
        return {}
    return {name: share * (len(answers) / len(matches)) for name, share in form_shares(answers).items()}


def form_shares(answers: Sequence[Answer]) -> dict[str, float]:
    counts = Counter(word for answer in answers for word in answer.words)
    form = frozenset(word for word, count in counts.items() if count >= SHARED_BY * len(answers))
    if not form:
        return {"same_form_share": 0.0}
    references, distinct = {answer.reference for answer in answers}, Counter(answers)
    wording = frozenset.intersection(*references) if len(references) > 1 else frozenset()  # as in "Answer: "
    right = {answer for answer in distinct if not answer.echoes and _gives_reference(answer, references, wording)}
    same = [answer for answer in distinct if _has_form(answer, form, answer in right)]
    return {
        "same_form_share": sum(distinct[answer] for answer in same) / len(answers),
        "reference_share": sum(distinct[answer] for answer in right) / len(answers),
    }


def _has_form(answer: Answer, form: Words, is_right: bool) -> bool:
    rest = answer.words - form
    filled, new = rest & answer.copied, rest - answer.copied
    if len(answer.words & form) < SHARED_BY * len(form) or len(new) > NEW_WORDS * len(answer.words):
        return False
    is_an_answer = any(map(str.isdigit, new)) or (is_right and rest and 2 * len(rest & answer.reference) >= len(rest))
    return not is_an_answer and (not filled or len(form) >= SHORTEST_TEMPLATE)


def _gives_reference(answer: Answer, references: set[Words], wording: Words) -> bool:
    """A reply that holds another row's answer as fully, as a list of all answers does, gives none."""

    def overlap(reference: Words) -> float:
        return len((answer.words & reference) - wording) / max(min(len(answer.words), len(reference - wording)), 1)

    own = overlap(answer.reference)
    return own >= 0.5 and all(overlap(other) < own for other in references if not other <= answer.reference)


def _answers(game: Game, episodes: Sequence[Episode], policy: str) -> Iterator[Answer | None]:
    """Yield the policy's first free-text reply in each match on a row, or None if it acted there.

    Calls are alike by design, and after them one and the same "Done." may be right for every row.
    """
    known: dict[tuple[str, str], tuple[Words, Words]] = {}
    for episode in episodes:
        if episode.case is None or not episode.counts:
            continue
        own = [turn for turn in episode.turns if episode.players[turn.decision.seat] == policy]
        is_agent = bool(episode.source and episode.source.in_steps)
        if any(turn.said.calls or (is_agent and turn.decision.messages != own[0].decision.messages) for turn in own):
            yield None
        elif turn := next((turn for turn in map(_as_answer, own) if isinstance(turn.decision.form, Text)), None):
            prompt = " ".join(message["content"] for message in turn.decision.messages)
            if (episode.case, prompt) not in known:
                known[episode.case, prompt] = words_of(prompt), words_of(game.bot(game.reference_bot)(turn.decision, 0))
            words, (shown, reference) = words_of(turn.reply.text), known[episode.case, prompt]
            copied = words & shown
            yield Answer(episode.case, words, copied, reference, len(copied) >= (1 - NEW_WORDS) * len(shown))


def _as_answer(turn: Turn) -> Turn:
    """Leave out the tools of a turn that called none."""
    if not isinstance(form := turn.decision.form, Tools):
        return turn
    return Turn(turn.decision.with_form(form.answer), turn.reply._replace(text=turn.said.content))
