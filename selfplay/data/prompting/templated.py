"""Reads a prompt that was already put through a chat template back into its messages."""

import re
from typing import NamedTuple

from selfplay.core.decision import Messages
from selfplay.support.errors import SelfplayError

FINISHED = "it ends with a finished reply, which leaves nothing to write"


class Templated(NamedTuple):
    messages: Messages
    finished: bool
    """Whether the last message is a whole reply, and not the opening of one."""
    template: str


class _Format:
    def __init__(self, name: str, header: str, end: str, always_ends: bool = True) -> None:
        self.name, self.always_ends = name, always_ends
        self.header = re.compile(header)
        """It opens a turn, and its one group names the speaker."""
        self.end = re.compile(rf"(?:{end})\s*\Z")


_INST = _Format(
    "Llama 2 or Mistral",
    r"\[(/?INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\] ?",
    r"(?:</s>|<\|\w+\|>)\s*(?:<s>)?|\[/SYSTEM_PROMPT\]",
    always_ends=False,
)
_DEEPSEEK = _Format(
    "DeepSeek", "<\uff5c(System|User|Assistant)\uff5c>(?! )", "<\uff5cend\u2581of\u2581sentence\uff5c>", False
)
_FORMATS = (
    _Format("ChatML", r"<\|im_start\|>(\w+) ?(?:\r?\n|<\|im_sep\|>|\Z)", r"<\|im_end\|>(?:\s*<\|endoftext\|>)?"),
    _Format("Llama 3", r"<\|start_header_id\|>(\w+)<\|end_header_id\|>\n{0,2}", r"<\|eot_id\|>(?:<\|end_of_text\|>)?"),
    _Format("Gemma", r"(?:<start_of_turn>|<\|turn>)(\w+)(?:\r?\n|\Z)", r"(?:<end_of_turn>|<turn\|>)(?:\s*<eos>)?"),
    _Format("Granite", r"<\|start_of_role\|>([^<]+)<\|end_of_role\|>", r"<\|end_of_text\|>"),
    _Format(
        "Command R",
        r"<\|START_OF_TURN_TOKEN\|><\|([A-Z]+)_TOKEN\|>(?:<\|START_RESPONSE\|>)?",
        r"(?:<\|END_RESPONSE\|>)?<\|END_OF_TURN_TOKEN\|>",
    ),
    _Format(
        "Phi, Zephyr or GLM",
        r"<\|(system|user|assistant|tool|observation)\|>(?! )\n?",
        r"<\|end\|>(?:\s*<\|endoftext\|>)?|<\|endoftext\|>|</s>",
        always_ends=False,
    ),
    _Format("SmolVLM", r"(?:(?<=\|>)|(?<=<end_of_utterance>\n))(System|User|Assistant): ?", "<end_of_utterance>"),
    _DEEPSEEK,
    _INST,
    _Format("ChatML-like", r"<\|\w+\|>(system|user|assistant|tool)(?:\n|\Z)", r"<\|\w+\|>"),
)
_ROLES = {
    **dict.fromkeys(("system", "developer", "system_prompt"), "system"),
    **dict.fromkeys(("user", "inst"), "user"),
    **dict.fromkeys(("assistant", "model", "chatbot", "/inst"), "assistant"),
}
_SPECIAL = re.compile("<[|\uff5c][^<>\\s]+[|\uff5c]>|<(?:start|end)_of_turn>")
_START_TOKENS = re.compile("(?:\\s|<s>|<bos>|<BOS_TOKEN>|\\[gMASK\\]|<sop>|<[|\uff5c][^<>\\s]+[|\uff5c]>)*")
_LLAMA_SYSTEM = re.compile(r"(\[INST\]\s*)?<<SYS>>(.*?)<</SYS>>\s*(?(1)|\[INST\])\s*", re.DOTALL)
_MISTRAL_SETTINGS = re.compile(r"\[MODEL_SETTINGS\].*?\[/MODEL_SETTINGS\]")
_LLAMA_DATES = re.compile(r"\ACutting Knowledge Date: .*\nToday Date: .*\n*")
_EMPTY_REASONING = re.compile(r"\A\s*(?:(?:<think>\s*)?</think>|<\|channel>thought\s*<channel\|>)\s*")
_BETWEEN_MENTIONS = re.compile(r"\A[\s.,/\u2026]*\Z|(?:\b(?:and|or|vs\.?|versus|while)|,)\s*\Z")
_SPEAKER_AT_MARKER = re.compile(r"(user|assistant|model)(?:\|>|<\||\Z)|\|>(user|assistant|model)\b")


def read_templated(text: str, where: str) -> Templated | None:
    """Return the chat that `text` renders, or None if it is plain text, which may well mention a marker."""
    if "<" not in text and "[INST]" not in text:
        return None
    for form in _FORMATS:
        if turns := _turns(text, form):
            return _read(turns, form, where)
    if _SPECIAL.match(text.lstrip()) and len(_SPECIAL.findall(text)) > 2:
        speakers = {found[1] or found[2] for found in _SPEAKER_AT_MARKER.finditer(text)}
        if len(speakers) > 1 and not re.search(r"\|>,? (?:and|or) <\|", text):
            raise unreadable(where, "an unknown", f"it begins {text[:40]!r}")
    return None


def unreadable(where: str, template: str, why: str) -> SelfplayError:
    return SelfplayError(
        f"{where}: the prompt was already put through {template} chat template, and cannot be read back into "
        f"messages: {why}. Give it as a list of messages, or as plain text"
    )


def _turns(text: str, form: _Format) -> list[tuple[str, str]]:
    """Return each turn's speaker and text, or nothing unless the text is made of this format's turns."""
    if form is _INST and "[INST]" in text:
        text = _MISTRAL_SETTINGS.sub("", text, count=1)
        text = _LLAMA_SYSTEM.sub(r"[SYSTEM_PROMPT]\2[/SYSTEM_PROMPT][INST]", text, count=1)
    lead, *rest = form.header.split(text)
    if not rest:
        return []
    turns = list(zip(rest[::2], rest[1::2], strict=True))
    before = _START_TOKENS.sub("", lead, count=1)
    if before:  # DeepSeek alone gives its system prompt no marker
        asks_for_reply = turns[-1][0] == "Assistant" and turns[-1][1].strip() in ("", "<think>", "</think>")
        is_chat = form is _DEEPSEEK and turns[0][0] == "User" and (before != lead.lstrip() or asks_for_reply)
        return [("system", before), *turns] if is_chat else []
    if len(turns) == 1 and not form.end.search(turns[0][1]):
        return []
    # "[INST] and [/INST] are tags" talks about the markers.
    return [] if form is _INST and not lead.strip() and _BETWEEN_MENTIONS.search(turns[0][1]) else turns


def _read(turns: list[tuple[str, str]], form: _Format, where: str) -> Templated:
    template = f"the {form.name}"
    messages: Messages = []
    for number, (speaker, text) in enumerate(turns, start=1):
        if (role := _ROLES.get(speaker.casefold())) is None:
            raise unreadable(where, template, f"turn {number} is of the kind {speaker!r:.40}")
        content, ended = form.end.subn("", text)
        is_prefill = number == len(turns) and role == "assistant" and not ended
        if form.always_ends and not ended and not is_prefill:
            raise unreadable(where, template, f"turn {number} has no end")
        if marker := _SPECIAL.search(content):
            raise unreadable(where, template, f"turn {number} holds {marker[0]:.40}")
        if not is_prefill and (form is _INST or not ended):
            content = content.strip()
        # The model's own template writes these anew.
        if role == "system":
            content = _LLAMA_DATES.sub("", content)
        elif role == "assistant":
            content = _EMPTY_REASONING.sub("", content)
        if role == "system" and messages and messages[-1]["role"] == "system":
            content = f"{messages.pop()['content']}\n\n{content}"
        if content.strip() or not (role == "system" or is_prefill):
            messages.append({"role": role, "content": content})
    if not any(message["role"] == "user" for message in messages):
        raise unreadable(where, template, "it has no turn of the user's")
    return Templated(messages, messages[-1]["role"] == "assistant" and not is_prefill, template)
