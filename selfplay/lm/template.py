"""Renders a model's chat template in transformers' sandbox, and finds where it puts a reply and its reasoning."""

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
            self._source = _dated(tokenizer.get_chat_template(), config.chat_template_date)
        except ValueError:
            raise SelfplayError(f"the model has several chat templates, and no default. {_ADVICE}") from None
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

    def prompt(self, messages: Messages, reasoning: bool) -> str:
        """Render the chat up to where the reply or its reasoning begins, or to the end of its prefill."""
        if not self._takes_system and len(messages) > 1 and messages[0]["role"] == "system":
            system, first, *rest = messages
            messages = [{"role": "user", "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        if (prefill := prefill_of(messages)) is None:
            return self.render(messages, reasoning, add_generation_prompt=True) + self._lead_ins[reasoning]
        try:
            return self.render(messages, reasoning, continue_final_message=True)
        except SelfplayError:  # some templates cut the reasoning out of a reply, and then it cannot be continued
            asked = self.prompt(messages[:-1], reasoning=True)
            before, opened, after = asked.rpartition(self.reasoning.opener.strip())
            return (before if opened and not after.strip() else asked) + prefill

    def render(self, messages: Messages, reasoning: bool = False, **options: bool) -> str:
        """`options` are those of `apply_chat_template`."""
        chat: list[Any] = list(messages)
        if self._needs_parts:
            chat = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]
        variables = {"enable_thinking": reasoning, **self._variables, "chat_template": self._source}
        try:
            return self._tokenizer.apply_chat_template(chat, tokenize=False, **options, **variables)
        except Exception as error:  # a template is a program, and fails in any way
            raise SelfplayError(f"the model's chat template refuses these messages: {error!s:.300}") from None

    def standalone(self, reasoning: bool) -> str:
        """Return a template with which plain `apply_chat_template` gives the same text as `prompt`."""
        source = self._source
        variables = ({"enable_thinking": reasoning} if "enable_thinking" in source else {}) | self._variables
        head = "".join(f"{{%- set {key} = {key} | default({value!r}) %}}" for key, value in variables.items())
        tail = ""
        if any(self._lead_ins.values()):
            switch = reasoning if "enable_thinking" in self._variables else f"enable_thinking | default({reasoning})"
            lead_in = f"{self._lead_ins[True]!r} if {switch} else {self._lead_ins[False]!r}"
            tail = f"{{{{ ({lead_in}) if add_generation_prompt else '' }}}}"
        if not self._takes_system:
            head += _FOLD_SYSTEM
        if self._needs_parts:
            head += _SPLIT_INTO_PARTS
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
