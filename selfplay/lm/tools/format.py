"""How a chat template writes tool calls.

The pieces are markup: text in which one lone surrogate stands for each control token. No decoded text holds one.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

SYMBOL = re.compile("([\ud800-\udfff])")
TAG = re.compile(r"<[^<>\n]+>")


@dataclass(frozen=True, eq=False)
class CallFormat:
    """A turn is `opener`, calls joined by `again`, `finish`, and the token `end`.

    A call is `empty`, or else `head`, arguments joined by `separator`, and `closer`. NAME stands for the tool's name.
    An argument is its key, then `before_string`, a string and `quote` or `before_value` and JSON, then `after_value`.
    """

    opener: str
    head: str
    empty: str
    before_string: str
    quote: str
    before_value: str
    after_value: str
    separator: str
    closer: str
    again: str | None
    """None if a turn holds one call."""
    finish: str
    end: int
    gap: str | None
    """Between text and the opener. None if the template keeps no text before calls."""
    answer_header: str
    """What begins a turn without calls, where the header says whom the turn is for."""
    words: tuple[str, ...]
    """How an argument that is true, false or null is written."""
    json_separators: tuple[str, str]
    nests: bool
    """Whether lists and objects hold strings and keys in the arguments' own style, instead of JSON's."""
    tokens: Mapping[str, int]
    """The control token that each symbol stands for."""

    @property
    def quotes_strings(self) -> bool:
        """Whether strings are literals with escapes, as in JSON or Python, instead of raw text."""
        return self.quote in ('"', "'")

    @property
    def is_json(self) -> bool:
        return self.head.endswith('{"') and self.closer.startswith("}") and self.quote == '"'

    @property
    def trigger(self) -> str:
        """The start of the opener that commits the model to a call."""
        opener = self.opener.lstrip()
        found = SYMBOL.match(opener) or TAG.match(opener)
        return found[0] if found else opener
