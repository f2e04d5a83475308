"""How a prompt asks for the answer to be marked, and an answer marked in that way."""

import re
from collections.abc import Mapping
from typing import Any

from selfplay.core.decision import prefill_of

INSTRUCTION = "Finish with the sentence: The answer is ..."
"""A small model copies a phrase in quotation marks, and follows this better."""
FORM = "The answer is {}"
INSTRUCTION_FOR_TAGS = "Put your final answer between <answer> and </answer>."
FORM_WITH_TAGS = "<answer>{}</answer>"
"""Tags suit answers of several lines."""

_ONLY = r"(?:only|just|nothing but|exactly one|a single|one word)"
_FORMS = {
    r"\\boxed|\\fbox": "\\boxed{{{}}}",
    r"<answer>": FORM_WITH_TAGS,
    r"""(?:after|with|by|as|using|form\w*)[:\s]+["'`“]?####""": "#### {}",
    r"""["'`“](?:the )?(?:final )?answer is""": FORM,
    r"""(?:["'`“]|(?:form|format|with|after|as):?\s+)final answer ?:""": "Final answer: {}",
    r"""(?:["'`“]|(?:form|format|with|after):?\s+)answer ?:""": "Answer: {}",
    rf"\b(?:reply|respond|answer|output|return|give|write|print|say|provide)(?: with| in| using)? {_ONLY}\b|"
    r"\b(?:answer|number|letter|word|result|label) only\b|\bnothing else\b|"
    r"\b(?:reply|respond|answer) with (?:an?|the) letter": "{}",
}


def text_of(task: Any) -> str:
    """Return what a task says, whether it is text or a list of messages."""
    if isinstance(task, list):
        return "\n".join(text_of(message) for message in task)
    if isinstance(task, Mapping):
        return text_of(task.get("content", task.get("value", task.get("text", task.get("stem")))))
    return "" if task is None else str(task)


def form_asked(row: Mapping[str, Any]) -> str | None:
    """Return the form, for `str.format`, in which the row's task asks for its answer, or None if it does not say."""
    if isinstance(chat := row.get("whole_task"), list) and prefill_of(chat) is not None:
        return "{}"  # the reply has been begun in a form of its own
    task = text_of([row.get("system"), row.get("whole_task")])
    return next((form for words, form in _FORMS.items() if re.search(words, task, re.IGNORECASE)), None)
