"""Sanitises one seat's words for another's prompt, and normalises them for the rules that read them."""

import json
import re
import unicodedata
from functools import lru_cache

MAX_SPOKEN_CHARACTERS = 1000

_HARMLESS = str.maketrans({"<": "(", ">": ")", "[": "(", "]": ")", '"': "'", "\\": "/"})
_MARKUP = re.compile(r"<(?=[^<>\s]+>)|\[(?=/?[A-Za-z_]*[A-Z]{2}\w*\])|[\x7f-\x9f\u2028-\u202e\ud800-\udfff\uff1c]")
"""These open a control token, or break or reverse a line."""
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201c\u201d\u201e\u02bc\u00b4`", "'")
    | dict.fromkeys("\u2010\u2011\u2013\u2014", "-")
)
_CYRILLIC = "\u0430\u0432\u0441\u0501\u0435\u043d\u04bb\u0456\u0458\u043a\u043c\u043e\u0440\u0455\u0442\u0445\u0443"
_GREEK = "\u03b1\u03b2\u03b5\u03b7\u03b9\u03ba\u03bc\u03bd\u03bf\u03c1\u03c4\u03c5\u03c7\u03b6"
_HANGUL_FILLERS = "\u115f\u1160"
_LOOK_ALIKES = str.maketrans(_CYRILLIC + _GREEK, "abcdehhijkmopstxy" + "abehikmnoptyxz", _HANGUL_FILLERS)


@lru_cache(maxsize=4096)
def spoken(text: str, limit: int = MAX_SPOKEN_CHARACTERS) -> str:
    """Return one line, with nothing that could close a quotation or that any server could read as a control token."""
    text = unicodedata.normalize("NFKC", text[:limit].translate(_TYPOGRAPHY)).translate(_HARMLESS)
    return " ".join("".join(c for c in text if c.isspace() or not unicodedata.category(c).startswith("C")).split())


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """Return one line in lower case, with ASCII digits, Latin for look-alike letters, and no accents or hidden marks.

    Rules compare folded text, so that none sees a word which another misses. It is not for showing.
    """
    decomposed = unicodedata.normalize("NFKD", spoken(text, len(text)).casefold()).casefold()
    bare = "".join(str(unicodedata.digit(c, c)) for c in decomposed if unicodedata.category(c) not in ("Mn", "Me"))
    return spoken(bare.translate(_LOOK_ALIKES), len(bare))


def quoted(speaker: str, text: str, limit: int = MAX_SPOKEN_CHARACTERS) -> str:
    return f'{speaker} says: "{spoken(text, limit)}"'


def verbatim(speaker: str, text: str) -> str:
    """Quote a text as a JSON string, so that nothing of it is lost and yet nothing in it can act as markup."""
    line = "\\u0022".join(json.dumps(part, ensure_ascii=False)[1:-1] for part in text.split('"'))
    line = _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", line)
    return f'{speaker} says: "{line}"'


def words(text: str) -> list[str]:
    """Split into lower-case words, whatever the typography."""
    return re.findall(r"\w+(?:'\w+)?", spoken(text).casefold())


def mentions(text: str, phrase: str) -> bool:
    return _bare(phrase) in _bare(text)


@lru_cache(maxsize=4096)
def _bare(text: str) -> str:
    return f" {' '.join(words(text))} ".replace("'s ", " ")
