"""Gives text that looks the same one spelling, so that no rule sees a word which another rule misses."""

import unicodedata
from functools import lru_cache

from selfplay.core.speech import spoken

_CYRILLIC = "\u0430\u0432\u0441\u0501\u0435\u043d\u04bb\u0456\u0458\u043a\u043c\u043e\u0440\u0455\u0442\u0445\u0443"
_GREEK = "\u03b1\u03b2\u03b5\u03b7\u03b9\u03ba\u03bc\u03bd\u03bf\u03c1\u03c4\u03c5\u03c7\u03b6"
_HANGUL_FILLERS = "\u115f\u1160"
_LOOK_ALIKES = str.maketrans(_CYRILLIC + _GREEK, "abcdehhijkmopstxy" + "abehikmnoptyxz", _HANGUL_FILLERS)


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """Return one line in lower case, with ASCII digits, Latin for look-alike letters, and no accents or hidden marks.

    The result is for comparing with other folded text, and not for showing.
    """
    decomposed = unicodedata.normalize("NFKD", spoken(text, len(text)).casefold()).casefold()
    bare = "".join(str(unicodedata.digit(c, c)) for c in decomposed if unicodedata.category(c) not in ("Mn", "Me"))
    return spoken(bare.translate(_LOOK_ALIKES), len(bare))
