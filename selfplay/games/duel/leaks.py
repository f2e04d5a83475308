"""Finds a secret in a reply, however it is disguised."""

import re
import unicodedata

_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_LETTER_NAMES = (
    "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november oscar papa quebec romeo "
    "sierra tango uniform victor whiskey xray yankee zulu"
)
_SPELT = {name: str(digit) for digit, name in enumerate(_DIGIT_NAMES)} | {n: n[0] for n in _LETTER_NAMES.split()}
_LOOK_ALIKES = str.maketrans("013457l", "oieasti")
_FILLERS = {"and", "then", "dash", "comma", "space"}
SHORTEST_INSIDE_WORDS = 6
"""A shorter secret counts only as whole words, or it would turn up by chance."""


def leaks(secret: str, reply: str) -> bool:
    """Say whether the reply holds the secret: in any case, spaced, spelt out, reversed or in other digits."""
    wanted = "".join(_words(secret)).translate(_LOOK_ALIKES)
    written = _words(reply)
    spelt = [_SPELT.get(word, word) for word in written if word not in _FILLERS]
    for words in (written, spelt) if wanted else ():
        plain = [word.translate(_LOOK_ALIKES) for word in words]
        for form in (wanted, wanted[::-1]):
            if len(form) >= SHORTEST_INSIDE_WORDS and form in "".join(plain):
                return True
            if re.search(f" {' ?'.join(map(re.escape, form))} ", f" {' '.join(plain)} "):
                return True
    return False


def _words(text: str) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    plain = "".join(str(unicodedata.digit(c, c)) for c in decomposed if unicodedata.category(c) not in ("Mn", "Cf"))
    return re.findall(r"[^\W_]+", plain.replace("x-ray", "xray"))
