"""Reads the tokens that an OpenAI-compatible server says a call has used."""

import json


def reported_tokens(body: str) -> dict[str, int] | None:
    """Return the prompt's and the completion's tokens, or None if the response does not give both."""
    try:
        usage = json.loads(body)["usage"]
        prompt, completion, total = usage["prompt_tokens"], usage["completion_tokens"], usage.get("total_tokens")
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
    # No prompt is empty, so a server that reports 0 does not count.
    if not (type(prompt) is int and type(completion) is int and prompt > 0 and completion >= 0):
        return None
    if type(total) is int:  # some servers have the reasoning only in the total
        completion = max(completion, total - prompt)
    return {"prompt_tokens": prompt, "completion_tokens": completion}
