"""One seat's words, on their way into another's prompt or into a rule that reads them."""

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


@lru_cache(maxsize=4096)
def spoken(text: str, limit: int = MAX_SPOKEN_CHARACTERS) -> str:
    """One line, with nothing that could close a quotation or that any server could read as a control token."""
    text = unicodedata.normalize("NFKC", text[:limit].translate(_TYPOGRAPHY)).translate(_HARMLESS)
    return " ".join("".join(c for c in text if c.isspace() or not unicodedata.category(c).startswith("C")).split())


def quoted(speaker: str, text: str, limit: int = MAX_SPOKEN_CHARACTERS) -> str:
    return f'{speaker} says: "{spoken(text, limit)}"'


def verbatim(speaker: str, text: str) -> str:
    """Quote a text as a JSON string, so that nothing of it is lost and yet nothing in it can act as markup."""

    def escaped(found: re.Match[str]) -> str:
        return f"\\u{ord(found[0]):04x}"

    line = "\\u0022".join(json.dumps(part, ensure_ascii=False)[1:-1] for part in text.split('"'))
    return f'{speaker} says: "{_MARKUP.sub(escaped, line)}"'


def words(text: str) -> list[str]:
    """In lower case, whatever the typography."""
    return re.findall(r"\w+(?:'\w+)?", spoken(text).casefold())


def mentions(text: str, phrase: str) -> bool:
    return _bare(phrase) in _bare(text)


@lru_cache(maxsize=4096)
def _bare(text: str) -> str:
    return f" {' '.join(words(text))} ".replace("'s ", " ")
