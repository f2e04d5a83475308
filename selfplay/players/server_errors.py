"""Reads why an OpenAI-compatible server has turned a request down. Servers share no error codes, only phrases."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

import openai

TOO_LONG = re.compile(
    r"context.(length|window|size|limit)|max(imum)?.(model|prompt|sequence).len|`inputs` (tokens \+|must have less)"
    r"|(prompt|input|request|messages?) (is |was |are )?too (long|large)|input (token count|length).{0,40}exceeds"
    r"|reduce the length|string_above_max_length",
    re.IGNORECASE,
)
FILTERED = re.compile(
    r"content.?(filter|policy|management|exists risk)|usage polic|responsible.?ai|moderation|flagged|invalid_prompt"
    r"|prohibited.content|inappropriate content|json_validate_failed",
    re.IGNORECASE,
)
CUT = re.compile(r"output limit was reached", re.IGNORECASE)
_ECHOES = ("input", "body", "failed_generation")  # what was sent or drawn could hold any phrase


def passes(status: int) -> bool:
    """Tell whether the same request may succeed later."""
    return status in (408, 409, 425, 429) or status >= 500


def words_of(error: openai.APIStatusError) -> str:
    return " ".join(_texts(error.body)) or error.message


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        yield from _texts([item for key, item in value.items() if key not in _ECHOES])


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds for which the server asks to be left alone."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0
