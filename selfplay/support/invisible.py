"""Spells out the characters that a reader cannot see, for the terminal and the report alike."""

import regex

_ORDINARY = (
    r"\r(?=\n)",
    r"(?<=[\p{Emoji}--\p{ASCII}])[\ufe0e\ufe0f]|\ufe0f(?=\u20e3)",  # an emoji's style, and a keycap
    r"(?<=\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?)\u200d(?=\p{Extended_Pictographic})",
    r"(?<=[\p{Arabic}&&\p{L}]|\p{ccc=Virama})[\u200c\u200d]",  # Persian and Indic spelling
)
_UNSEEN = r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[\t\n \xa0\u202f\u3000]]"
"""Controls, format and unassigned characters, odd spaces, fillers such as U+3164, and the blank of Braille."""
_INVISIBLE = regex.compile(f"(?={_UNSEEN})(?!{'|'.join(_ORDINARY)}).", regex.VERSION1 | regex.DOTALL)


def visible(text: str) -> str:
    """Write each invisible character as its code, as in `[U+200B]`."""
    return _INVISIBLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", text)


def has_invisible(text: str) -> bool:
    return _INVISIBLE.search(text) is not None
