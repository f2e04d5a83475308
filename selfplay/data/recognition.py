"""Recognises a question again after its prompt has been edited around it, from hashes alone."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b

from selfplay.core.seeds import Split

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_]+")
_OPENING = 3
"""A question is looked for by so many of its first words, and a shorter one not at all."""


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _hash(words: Sequence[str], size: int) -> str:
    return blake2b(" ".join(words).encode(errors="replace"), digest_size=size).hexdigest()


def wording_of(question: str) -> str:
    """Return the hash of its opening, its length and its own hash, apart from case and punctuation."""
    words = _words(question)
    return f"{_hash(words[:_OPENING], 3)}:{len(words)}:{_hash(words, 6)}" if len(words) >= _OPENING else ""


class Wordings:
    def __init__(self, by_split: Mapping[Split, Iterable[str]]) -> None:
        self._homes = {wording: split for split, wordings in by_split.items() for wording in wordings}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for opening, length, _ in (wording.split(":") for wording in self._homes):
            self._lengths[opening].add(int(length))

    def splits_in(self, text: str) -> Iterator[Split]:
        """Yield the split of each recorded question that the text contains whole."""
        words = _words(text)
        for start in range(len(words)):
            opening = _hash(words[start : start + _OPENING], 3)
            for length in self._lengths.get(opening, ()):
                if split := self._homes.get(f"{opening}:{length}:{_hash(words[start : start + length], 6)}"):
                    yield split
