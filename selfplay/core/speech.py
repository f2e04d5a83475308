"""One seat's words, on their way into another's prompt or into a rule that reads them."""

import re
import unicodedata
from functools import lru_cache

MAX_SPOKEN_CHARACTERS = 1000

_HARMLESS = str.maketrans({"<": "(", ">": ")", "[": "(", "]": ")", '"': "'", "\\": "/"})
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201c\u201d\u201e\u02bc\u00b4`", "'")
    | dict.fromkeys("\u2010\u2011\u2013\u2014", "-")
)


@lru_cache(maxsize=4096)
def spoken(text: str, limit: int = MAX_SPOKEN_CHARACTERS) -> str:
    """One line, with nothing that could close a quotation or that any server could read as a control token."""
    text = unicodedata.normalize("NFKC", text[:limit].translate(_TYPOGRAPHY)).translate(_HARMLESS)
    return " ".join("".join(c for c in text if c.isspace() or not unicodedata.category(c).startswith("C")).split())


def quoted(speaker: str, text: str, limit: int = MAX_SPOKEN_CHARACTERS) -> str:
    return f'{speaker} says: "{spoken(text, limit)}"'


def words(text: str) -> list[str]:
    """In lower case, whatever the typography."""
    return re.findall(r"\w+(?:'\w+)?", spoken(text).casefold())


def mentions(text: str, phrase: str) -> bool:
    return _bare(phrase) in _bare(text)


@lru_cache(maxsize=4096)
def _bare(text: str) -> str:
    return f" {' '.join(words(text))} ".replace("'s ", " ")
