"""A model's chat template, and where it puts a reply. Text only, and rendered only in transformers' sandbox."""

import re
from datetime import date
from inspect import signature
from typing import Any, NamedTuple

from selfplay.config.sections import ModelConfig
from selfplay.core.decision import Messages, prefill_of
from selfplay.core.forms import THINK_CLOSE, THINK_OPEN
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
    "[{'role': message.role, 'content': [{'type': 'text', 'text': message.content}]} "
    "if message.content is string else message] %}{%- endfor %}{%- set messages = split.chat %}"
)
_QUESTION, _THOUGHT, _ANSWER = "\x01", "\x02", "\x03"
_ASKED = [{"role": "user", "content": _QUESTION}]
_ANSWERED = [*_ASKED, {"role": "assistant", "content": _ANSWER}]
_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_OPEN_BLOCK = re.compile(r"([<\[])([\w:]*(?:think|thought|reason)\w*[>\]])(\s*)\Z", re.IGNORECASE)
_ADVICE = "Give another as model.chat_template."


class Reasoning(NamedTuple):
    """What a template writes around private reasoning."""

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
            self._source = _dated(tokenizer.get_chat_template(), config.chat_template_date)
        except ValueError:
            raise SelfplayError(f"the model has several chat templates, and no default. {_ADVICE}") from None
        self._in_parts = False
        """Some templates that come with a vision tower take only lists of parts."""
        if not self._shows(_ANSWERED):
            self._in_parts = True
        if not self._shows(_ANSWERED):
            self._in_parts = False
            self.render(_ANSWERED)  # an error of its own says more
            raise SelfplayError(f"the model's chat template leaves out a message's text. {_ADVICE}")
        self._takes_system = self._shows([{"role": "system", "content": _THOUGHT}, *_ASKED])
        asked, finished = self._after_question(_ASKED, False), self._after_question(_ANSWERED, False)
        before, _, self.after_reply = finished.partition(_ANSWER)
        lead_in = _lead_in(asked, before)
        self.space = " " * lead_in.endswith(" ")
        """A space before the reply belongs to its first token."""
        self._lead_ins = {False: lead_in.removesuffix(self.space), True: ""}
        self.reasoning = self._find_reasoning(asked + lead_in)
        going_on = [*_ANSWERED, {"role": "user", "content": _THOUGHT}]
        self.after_past_reply = self.render(going_on).partition(_ANSWER)[2].partition(_THOUGHT)[0]

    def prompt(self, messages: Messages, reasoning: bool) -> str:
        """The chat, up to where a finished reply or its reasoning would begin, or to the end of its prefill."""
        if not self._takes_system and len(messages) > 1 and messages[0]["role"] == "system":
            messages = [
                {"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"},
                *messages[2:],
            ]
        if (prefill := prefill_of(messages)) is None:
            return self.render(messages, reasoning, add_generation_prompt=True) + self._lead_ins[reasoning]
        try:
            return self.render(messages, reasoning, continue_final_message=True)
        except SelfplayError:  # some templates cut the reasoning out of a reply, and then it cannot be continued
            asked = self.prompt(messages[:-1], reasoning=True)
            before, opened, after = asked.rpartition(self.reasoning.opener.strip())
            return (before if opened and not after.strip() else asked) + prefill

    def render(
        self,
        messages: Messages,
        reasoning: bool = False,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
    ) -> str:
        chat: list[Any] = list(messages)
        if self._in_parts:
            chat = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]
        variables = {"enable_thinking": reasoning, **self._variables, "chat_template": self._source}
        try:
            return self._tokenizer.apply_chat_template(
                chat,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                continue_final_message=continue_final_message,
                **variables,
            )
        except Exception as error:  # a template is a program, and fails in any way
            raise SelfplayError(f"the model's chat template refuses these messages: {error!s:.300}") from None

    def standalone(self, reasoning: bool) -> str:
        """A template whose generation prompt, under stock `apply_chat_template`, is our prompt."""
        source = self._source
        variables = ({"enable_thinking": reasoning} if "enable_thinking" in source else {}) | self._variables
        head = "".join(f"{{%- set {key} = {key} | default({value!r}) %}}" for key, value in variables.items())
        tail = ""
        if any(self._lead_ins.values()):
            switch = (
                f"enable_thinking | default({reasoning})" if "enable_thinking" not in self._variables else reasoning
            )
            lead_in = f"{self._lead_ins[True]!r} if {switch} else {self._lead_ins[False]!r}"
            tail = f"{{{{ ({lead_in}) if add_generation_prompt else '' }}}}"
        head += _FOLD_SYSTEM * (not self._takes_system) + _SPLIT_INTO_PARTS * self._in_parts
        # Jinja drops one line break after a block, and one at the very end.
        return (head and head + "\n") + (source.removesuffix("\n") + tail if tail else source)

    def _shows(self, messages: Messages) -> bool:
        try:
            rendered = self.render(messages)
        except SelfplayError:
            return False
        return all(message["content"] in rendered for message in messages)

    def _after_question(self, messages: Messages, reasoning: bool) -> str:
        rendered = self.render(messages, reasoning, add_generation_prompt=messages[-1]["role"] == "user")
        return rendered.rpartition(_QUESTION)[2]

    def _find_reasoning(self, without: str) -> Reasoning:
        """Read the markup off a finished reply that has reasoning, or else off the empty block that turns it off."""
        asked = self._after_question(_ASKED, True)
        with_thought = [*_ASKED, _ANSWERED[1] | dict.fromkeys(_THOUGHT_FIELDS, _THOUGHT)]
        finished = self._after_question(with_thought, True) if self._shows(with_thought) else ""
        before, shown, rest = finished.partition(_THOUGHT)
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


def _dated(source: str, today: date) -> str:
    """Shadow the clock that transformers gives a template. Only plain data can be passed in, so this is a macro."""
    if "strftime_now" not in source:
        return source
    fields = {f"%{letter}": f"{today:%{letter}}" for letter in "aAbBcdDeFHIjmMpSTuUwWxXyYzZ"}
    fields |= {"%-d": str(today.day), "%-m": str(today.month)}
    filters = "".join(f" | replace({field!r}, {text!r})" for field, text in fields.items())
    return f"{{%- macro strftime_now(format) %}}{{{{ format{filters} }}}}{{% endmacro %}}\n{source}"


def _lead_in(asked: str, finished: str) -> str:
    """What a generation prompt lacks before the reply, given what the template writes before a finished one."""
    if finished.startswith(asked):
        return finished.removeprefix(asked)
    if block := _OPEN_BLOCK.search(asked):  # the template drops the block from a finished reply
        return f"\n{block[1]}/{block[2]}\n\n" if block[3] else f"{block[1]}/{block[2]}"
    extra = asked.removeprefix(finished.rstrip()).strip()
    tags = _TAG.findall(extra)
    is_closed_block = bool(tags) and extra.endswith(tags[-1]) and (len(tags) > 1 or "/" in tags[0])
    if asked.startswith(finished.rstrip()) and (not extra or is_closed_block):
        return ""
    raise SelfplayError(
        f"the model's chat template asks for a reply after {asked[-120:]!r}, but puts a finished one after "
        f"{finished[-120:]!r}. {_ADVICE}"
    )
