"""Classifies the errors of OpenAI-compatible servers, by phrases since they share no error codes."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

import openai

from selfplay.support.secrets import strings_in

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
_ECHOES = ("input", "body", "failed_generation")  # an echoed prompt or completion could hold any phrase


def is_retryable(status: int) -> bool:
    return status in (408, 409, 425, 429) or status >= 500


def error_text(error: openai.APIStatusError) -> str:
    return " ".join(strings_in(error.body, skip=_ECHOES)) or error.message


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that the server's Retry-After header asks for."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0
