"""The names that data sets commonly give to their fields, and how names are compared."""

import re
from functools import lru_cache

QUESTIONS = ("prompt", "question", "problem", "query", "request", "instruction")
CHATS = ("messages", "conversations", "conversation")
CONTEXTS = ("context", "passage", "article", "paragraph", "story", "premise", "background", "body", "table")
INPUTS = ("input", "hypothesis", "starter_code")
CHOICES = ("choices", "options", "answer_choices", "endings", "candidates")
ROW_NUMBERS = frozenset({"", "id", "idx", "index", "uid", "uuid", "row_id", "unnamed: 0", "__index_level_0__"})
USUAL = frozenset({*QUESTIONS, *CHATS, *CONTEXTS, *INPUTS, *CHOICES, "answer", "completion", "output", "text"})


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Return the form in which names are compared: without letter case or outer spaces."""
    return name.strip().casefold()


@lru_cache(maxsize=4096)
def squash(name: str) -> str:
    """Return the name without letter case or separators, so that `systemPrompt` and `system_prompt` are one."""
    return re.sub(r"[\W_]+", "", name.casefold())
