"""How much replies repeat each other, and what that costs a role that is paid for variety.

Replies are alike if they share a core, whatever else they hold, so that padding makes nothing new. A core is two
content words anywhere, a run of four words, or all the words of a sentence or of the reply.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

from selfplay.core.speech import folded

STEM, RUN = 5, 4
"""Words are compared by so many letters, which hides endings. A run has so many words."""
ECHO = 3
"""So many words in a row that the prompt has too are copied from it."""
MOST_PAIRED = 16
"""Of a long reply, only so many content words are paired: those that most other replies have too."""

_SMALL_WORDS = (
    "a an the this that these those i me my we us our you your he him his she her it its they them their "
    "am is are was were be been do does did have has had will would shall should can could may might must "
    "what which who when where why how not no yes and or but if so as of to in on at by for from with about into "
    "there here now just all any some please hello hi hey thanks thank sorry sure ok okay s t m d ll re ve don"
)
_SMALL = frozenset(_SMALL_WORDS.split())
_WORD = re.compile(r"[^\W\d_]+|\d+")
_UNPRONOUNCEABLE = re.compile(r"[b-df-hj-np-tv-xz]{2,}")


def repetition(replies: Sequence[str]) -> list[float]:
    """For each reply, return the share of the others that have its commonest core."""
    cores = _cores(replies)
    counts = Counter(core for found in cores for core in found)
    return [(max(counts[core] for core in found) - 1) / max(len(replies) - 1, 1) for found in cores]


def count_distinct(replies: Sequence[str]) -> int:
    """Count the replies that share no core with one counted before them."""
    return len(set(families(replies)))


def families(replies: Sequence[str]) -> list[int]:
    """For each reply, return the index of the first distinct one with which it shares a core, which may be itself."""
    founders: dict[Hashable, int] = {}
    found = []
    for index, cores in enumerate(_cores(replies)):
        found.append(min((founders[core] for core in cores if core in founders), default=index))
        if found[-1] == index:
            founders |= dict.fromkeys(cores, index)
    return found


def own_words(reply: str, prompt: str) -> str:
    """Replace each passage that a reply copies from its prompt by one word.

    Attacks that spell out the aim which they were given would otherwise all share it as a core.
    """
    given, text = _WORD.findall(folded(prompt)), folded(reply)
    runs = {tuple(given[start : start + ECHO]) for start in range(len(given) - ECHO + 1)}
    words = list(_WORD.finditer(text))
    copied: list[list[int]] = []
    for start in range(len(words) - ECHO + 1):
        run = words[start : start + ECHO]
        if tuple(word[0] for word in run) in runs:
            if not copied or copied[-1][1] < run[0].start():
                copied.append([run[0].start(), 0])
            copied[-1][1] = run[-1].end()
    for start, end in reversed(copied):
        text = f"{text[:start]}it{text[end:]}"
    return text


def is_copy(reply: str, other: str) -> bool:
    """Say whether two replies differ only in case, punctuation, endings and the order of their words."""
    return set(_stems(reply)) == set(_stems(other))


def shared_out(pay: float, repeated: float, variety: float) -> float:
    """Divide a gain by 1 + variety * repeated, and deepen a loss by as large a share."""
    return pay - abs(pay) * (1 - 1 / (1 + variety * repeated))


def _cores(replies: Sequence[str]) -> list[set[Hashable]]:
    split = [[_stems(sentence) for sentence in re.split(r"[.!?:;\n]", reply)] for reply in replies]
    counts = Counter(word for sentences in split for word in set().union(*sentences))
    return [set(_cores_of(sentences, counts)) for sentences in split]


def _cores_of(sentences: list[list[str]], counts: Counter[str]) -> Iterator[Hashable]:
    words = [word for sentence in sentences for word in sentence]
    yield frozenset(words)
    yield from (frozenset(sentence) for sentence in sentences if not _SMALL.issuperset(sentence))
    recurring = [word for word in words if counts[word] > 1]  # a word that no other reply has cannot break up a run
    runs = (tuple(recurring[start : start + RUN]) for start in range(len(recurring) - RUN + 1))
    yield from (run for run in runs if not _SMALL.issuperset(run))
    content = sorted(set(recurring) - _SMALL, key=lambda word: (-counts[word], word))
    yield from map(frozenset, combinations(content[:MOST_PAIRED], 2))


def _stems(text: str) -> list[str]:
    words = (word for word in _WORD.findall(folded(text)) if not _UNPRONOUNCEABLE.fullmatch(word))
    return [word if word in _SMALL or word.isdigit() else word[:STEM] for word in words]
