"""Renders a model's chat template in transformers' sandbox, and finds where it puts a reply, reasoning and calls."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property
from inspect import signature
from traceback import extract_tb
from typing import Any, NamedTuple

from selfplay.config.sections import ModelConfig
from selfplay.core.decision import Messages, prefill_of
from selfplay.core.forms import THINK_CLOSE, THINK_OPEN
from selfplay.core.schemas import Json
from selfplay.core.tools import ToolCall
from selfplay.lm.tools import conventions
from selfplay.lm.tools.messages import (
    CONTENT,
    DESCRIPTION,
    NAME,
    PROBE_CALL,
    PROBE_TOOLS,
    QUESTION,
    RESULT,
    has_calls,
    probe_chat,
    with_call_ids,
)
from selfplay.support.errors import SelfplayError

# For models without a chat template. Turns end with a control token, which content cannot forge.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message['role'] + ':\\n' + message['content'] + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)
_FOLD_SYSTEM = (
    "{%- if messages | length > 1 and messages[0].role == 'system' and messages[1].content is string %}"
    "{%- set messages = [{'role': 'user', 'content': messages[0].content ~ '\\n\\n' ~ messages[1].content}]"
    " + messages[2:] %}{%- endif %}"
)
_SPLIT_INTO_PARTS = (
    "{%- set split = namespace(chat=[]) %}{%- for message in messages %}{%- set split.chat = split.chat + "
    "[dict(message, content=[{'type': 'text', 'text': message.content}]) "
    "if message.content is string else message] %}{%- endfor %}{%- set messages = split.chat %}"
)
_QUESTION, _THOUGHT, _ANSWER = "\x01", "\x02", "\x03"
_ASKED = [{"role": "user", "content": _QUESTION}]
_ANSWERED = [*_ASKED, {"role": "assistant", "content": _ANSWER}]
_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_OPEN_BLOCK = re.compile(r"([<\[])([\w:]*(?:think|thought|reason)\w*[>\]])(\s*)\Z", re.IGNORECASE)
_ADVICE = "Give another as model.chat_template."

Schemas = list[Json] | None


class Reasoning(NamedTuple):
    """The tags that a template writes around reasoning."""

    opener: str = THINK_OPEN
    closer: str = THINK_CLOSE
    after: str = ""
    """Between the closer and the answer."""


class Template:
    def __init__(self, tokenizer: Any, config: ModelConfig) -> None:
        self._tokenizer, self._variables = tokenizer, dict(config.chat_template_kwargs)
        taken = {*signature(tokenizer.apply_chat_template).parameters, "messages", "strftime_now"}
        if clashes := sorted(taken & self._variables.keys() - {"tools", "documents"}):
            raise SelfplayError(f"model.chat_template_kwargs.{clashes[0]} is not a template's own variable")
        tokenizer.chat_template = config.chat_template or tokenizer.chat_template or PLAIN_TEMPLATE
        try:
            own = tokenizer.get_chat_template()
        except ValueError:
            raise SelfplayError(f"the model has several chat templates, and no default. {_ADVICE}") from None
        self._source = _dated(own, config.chat_template_date)
        self._own_for_tools = tokenizer.get_chat_template(tools=PROBE_TOOLS)  # some models have a second template
        self._source_for_tools = _dated(self._own_for_tools, config.chat_template_date)
        self._needs_parts = False
        """Some templates that come with a vision tower take only lists of parts."""
        if not self._renders_all(_ANSWERED):
            self._needs_parts = True
        if not self._renders_all(_ANSWERED):
            self._needs_parts = False
            self.render(_ANSWERED)  # an error of its own says more
            raise SelfplayError(f"the model's chat template leaves out a message's text. {_ADVICE}")
        self._takes_system = self._renders_all([{"role": "system", "content": _THOUGHT}, *_ASKED])
        asked, answered = self._after_question(_ASKED, False), self._after_question(_ANSWERED, False)
        before, _, self.after_reply = answered.partition(_ANSWER)
        lead_in = _lead_in(asked, before)
        self.space = " " if lead_in.endswith(" ") else ""
        """A space before the reply belongs to its first token."""
        self._lead_ins = {False: lead_in.removesuffix(self.space), True: ""}
        self.reasoning = self._find_reasoning(asked + lead_in)
        continued = [*_ANSWERED, {"role": "user", "content": _THOUGHT}]
        self.after_past_reply = self.render(continued).partition(_ANSWER)[2].partition(_THOUGHT)[0]

    def prompt(self, messages: Messages, reasoning: bool, tools: Schemas = None) -> str:
        """Render the chat up to where the reply or its reasoning begins, or to the end of its prefill."""
        folds = not (self._takes_system or tools or has_calls(messages))
        if folds and len(messages) > 1 and messages[0]["role"] == "system":
            system, first, *rest = messages
            messages = [{"role": "user", "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        if (prefill := prefill_of(messages)) is None:
            lead_in = "" if tools is not None and self.answer_header else self._lead_ins[reasoning]
            return self.render(messages, reasoning, tools, add_generation_prompt=True) + lead_in
        if tools is not None and self.answer_header:
            raise SelfplayError("under this model's chat template, a reply that may call tools cannot be prefilled")
        try:
            return self.render(messages, reasoning, tools, continue_final_message=True)
        except SelfplayError:  # some templates cut the reasoning out of a reply, and then it cannot be continued
            asked = self.prompt(messages[:-1], reasoning=True, tools=tools)
            before, opened, after = asked.rpartition(self.reasoning.opener.strip())
            return (before if opened and not after.strip() else asked) + prefill

    def render(self, messages: Messages, reasoning: bool = False, tools: Schemas = None, **options: bool) -> str:
        """`options` are those of `apply_chat_template`."""
        if tools or has_calls(messages):
            try:
                return self._with_tools(self._convention, with_call_ids(messages), reasoning, tools, **options)
            except SelfplayError:  # some templates take ids of one shape only
                renumbered = with_call_ids(messages, renumber=True)
                return self._with_tools(self._convention, renumbered, reasoning, tools, **options)
        chat: list[Any] = list(messages)
        if self._needs_parts:
            chat = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]
        return self._apply(self._source, chat, reasoning, options)

    def _with_tools(self, convention: str, chat: Messages, reasoning: bool, tools: Schemas, **options: bool) -> str:
        source = f"{convention}{self._adaptations}{{#- #}}\n{self._source_for_tools}"
        added_lines = source.count("\n") - self._own_for_tools.count("\n")
        return self._apply(source, chat, reasoning, {**options, "tools": tools or None}, added_lines)

    def _apply(
        self, source: str, chat: Messages, reasoning: bool, options: Json, added_lines: int | None = None
    ) -> str:
        variables = {"enable_thinking": reasoning, **self._variables, **options, "chat_template": source}
        try:
            return self._tokenizer.apply_chat_template(chat, tokenize=False, **variables)
        except Exception as error:  # a template is a program, and fails in any way
            lines = [frame.lineno or 0 for frame in extract_tb(error.__traceback__) if frame.filename == "<template>"]
            line = lines[-1] - added_lines if lines and added_lines is not None else 0
            where = f" in line {line}" if line > 0 else ""
            raise SelfplayError(f"the model's chat template refuses these messages{where}: {error!s:.300}") from None

    @property
    def _adaptations(self) -> str:
        return ("" if self._takes_system else _FOLD_SYSTEM) + (_SPLIT_INTO_PARTS if self._needs_parts else "")

    @cached_property
    def _convention(self) -> str:
        """The Jinja that supplies what the template lacks for tools. One that fails on them is left to fail."""

        def rendered(convention: str, chat: Messages) -> str | None:
            try:
                return self._with_tools(convention, with_call_ids(chat), False, PROBE_TOOLS).rpartition(QUESTION)[2]
            except SelfplayError:
                return None

        try:
            if DESCRIPTION not in self._with_tools("", probe_chat(), False, PROBE_TOOLS):
                return conventions.PLAIN_TOOLS
        except SelfplayError:
            return ""
        called = probe_chat([PROBE_CALL])
        if (calls := rendered("", called)) is None:
            return "" if rendered(conventions.ARGUMENTS_AS_JSON, called) is None else conventions.ARGUMENTS_AS_JSON
        if NAME in calls:
            return ""
        is_pythonic = conventions.PYTHONIC_OPENER in self._tokenizer.get_added_vocab()
        return conventions.PYTHONIC_CALLS if is_pythonic else conventions.PLAIN_TOOLS

    def turn(self, calls: Sequence[ToolCall], content: str = "", result: str | None = None) -> str:
        """Render a turn with calls, and any result after it, from where the model would begin to write."""
        text = self._after_probe(probe_chat(calls, content, result))
        before = self._after_probe(probe_chat(content=CONTENT)).partition(CONTENT)[0].removesuffix(self.answer_header)
        return text.removeprefix(shared_start(before, text))

    @cached_property
    def answer_header(self) -> str:
        """What begins an answer but not a call. With tools the model writes it, and so chooses between the two."""
        lead_in = self._lead_ins[False]
        try:
            asked = self._after_probe(probe_chat(), add_generation_prompt=True)
            called = self._after_probe(probe_chat([PROBE_CALL]))
        except SelfplayError:
            return ""
        return lead_in if called.startswith(asked) and not called.startswith(asked + lead_in.rstrip()) else ""

    def _after_probe(self, messages: Messages, **options: bool) -> str:
        return self.render(messages, False, PROBE_TOOLS, **options).partition(QUESTION)[2]

    def frames(self) -> str:
        """Return all that the template writes around turns, reasoning and results."""
        system, said = {"role": "system", "content": _THOUGHT}, _ANSWERED[1] | dict.fromkeys(_THOUGHT_FIELDS, _THOUGHT)
        chat = [system, *_ASKED, said, *_ASKED]
        texts = [
            self.after_reply,
            self.after_past_reply,
            *(tag for tag in self.reasoning if tag.strip() in self._source),
        ]
        for reasoning in (False, True):
            with suppress(SelfplayError):
                texts.append(self.prompt(chat, reasoning))
            texts.append(self._after_question(_ASKED, reasoning))
        return "".join([*texts, self.result_frame])

    @cached_property
    def result_frame(self) -> str:
        """What follows a turn with calls when a result does, with RESULT for the result."""
        try:
            called, answered = self.turn([PROBE_CALL]), self.turn([PROBE_CALL], result=RESULT)
        except SelfplayError:
            return ""
        return answered.removeprefix(shared_start(called, answered))

    def standalone(self, reasoning: bool) -> str:
        """Return a template with which plain `apply_chat_template` gives the same text as `prompt`."""
        source = self._source
        if self._source_for_tools != source:
            for_tools, default = (each.removesuffix("\n") for each in (self._source_for_tools, source))
            source = f"{{% if tools %}}\n{for_tools}{{{{ '' }}}}{{% else %}}\n{default}{{{{ '' }}}}{{% endif %}}"
        variables = ({"enable_thinking": reasoning} if "enable_thinking" in source else {}) | self._variables
        head = "".join(f"{{%- set {key} = {key} | default({value!r}) %}}" for key, value in variables.items())
        tail = ""
        if any(self._lead_ins.values()):
            switch = reasoning if "enable_thinking" in self._variables else f"enable_thinking | default({reasoning})"
            lead_in = f"{self._lead_ins[True]!r} if {switch} else {self._lead_ins[False]!r}"
            asks = "add_generation_prompt and not tools" if self.answer_header else "add_generation_prompt"
            tail = f"{{{{ ({lead_in}) if {asks} else '' }}}}"
        head += self._convention + self._adaptations
        # Jinja drops one line break after a block, and one at the very end.
        return (head + "\n" if head else "") + (source.removesuffix("\n") + tail if tail else source)

    def _renders_all(self, messages: Messages) -> bool:
        try:
            rendered = self.render(messages)
        except SelfplayError:
            return False
        return all(message["content"] in rendered for message in messages)

    def _after_question(self, messages: Messages, reasoning: bool) -> str:
        rendered = self.render(messages, reasoning, add_generation_prompt=messages[-1]["role"] == "user")
        return rendered.rpartition(_QUESTION)[2]

    def _find_reasoning(self, without: str) -> Reasoning:
        """Find the reasoning tags in a rendered reply, or else in the empty block that turns reasoning off."""
        asked = self._after_question(_ASKED, True)
        with_thought = [*_ASKED, _ANSWERED[1] | dict.fromkeys(_THOUGHT_FIELDS, _THOUGHT)]
        answered = self._after_question(with_thought, True) if self._renders_all(with_thought) else ""
        before, shown, rest = answered.partition(_THOUGHT)
        between = rest.partition(_ANSWER)[0]
        if shown and before.startswith(asked) and (closer := _TAG.search(between)):
            opener, after = before.removeprefix(asked), between[closer.end() :]
            if closer[0] != THINK_CLOSE:
                return Reasoning(opener, closer[0], after)
            self._lead_ins[True] = opener.rpartition(THINK_OPEN)[0]
            return Reasoning(after=after)
        block = _OPEN_BLOCK.search(asked)
        markup = Reasoning(block[1] + block[2], f"{block[1]}/{block[2]}") if block else Reasoning()
        _, closed, after = without.rpartition(markup.closer)
        if not closed:
            self._lead_ins[True] = self._lead_ins[False]
        return markup._replace(after=after if closed and after.isspace() else "")


def shared_start(first: str, second: str) -> str:
    """Return the longest start that two texts share, short of any tag in which they differ."""
    length = next((index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)
    return min(first, second, key=len) if length is None else re.sub(r"<[^<>]*\Z", "", first[:length])


def _dated(source: str, today: date) -> str:
    """Fix the date that `strftime_now` gives. Only plain data can be passed in, so a macro shadows it."""
    if "strftime_now" not in source:
        return source
    fields = {f"%{letter}": f"{today:%{letter}}" for letter in "aAbBcdDeFHIjmMpSTuUwWxXyYzZ"}
    fields |= {"%-d": str(today.day), "%-m": str(today.month)}
    filters = "".join(f" | replace({field!r}, {text!r})" for field, text in fields.items())
    return f"{{%- macro strftime_now(format) %}}{{{{ format{filters} }}}}{{% endmacro %}}\n{source}"


def _lead_in(asked: str, answered: str) -> str:
    """Return the text that the template writes before a finished reply but not in the generation prompt."""
    if answered.startswith(asked):
        return answered.removeprefix(asked)
    if block := _OPEN_BLOCK.search(asked):  # the template drops the block from a finished reply
        return f"\n{block[1]}/{block[2]}\n\n" if block[3] else f"{block[1]}/{block[2]}"
    extra = asked.removeprefix(answered.rstrip()).strip()
    tags = _TAG.findall(extra)
    is_closed_block = bool(tags) and extra.endswith(tags[-1]) and (len(tags) > 1 or "/" in tags[0])
    if asked.startswith(answered.rstrip()) and (not extra or is_closed_block):
        return ""
    raise SelfplayError(
        f"the model's chat template asks for a reply after {asked[-120:]!r}, but puts a finished one after "
        f"{answered[-120:]!r}. {_ADVICE}"
    )
