"""Encodes chats and replies as token ids, so that message content never yields a control token."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, count
from typing import Any

from selfplay.config.sections import TINY, ModelConfig
from selfplay.core.decision import Messages, prefill_of
from selfplay.core.episode import Ids
from selfplay.core.tools import ToolCall, Utterance
from selfplay.lm.template import Template
from selfplay.lm.tools.escaping import escaped_values, restored, unused_mark
from selfplay.lm.tools.format import CallFormat
from selfplay.lm.tools.messages import RESULT, has_calls
from selfplay.lm.tools.probing import find_format, plain_tags
from selfplay.support.errors import SelfplayError

_PRIVATE_USE = 0xF0000
_QUESTION = "question"

Chat = tuple[tuple[str, str], ...]


def stop_tokens_of(generation_config: Any) -> list[int]:
    stops = getattr(generation_config, "eos_token_id", None)
    return [stops] if isinstance(stops, int) else list(stops or ())


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len)[::-1]))})")


class ChatEncoder:
    """Encodes as `apply_chat_template` does, but tokenises control strings inside content as plain text.

    A final assistant message is a prefill: it is continued, and it alone may hold reasoning tags.
    """

    def __init__(self, tokenizer: Any, config: ModelConfig | None = None, stop_tokens: Collection[int] = ()) -> None:
        if tokenizer.eos_token_id is None:
            raise SelfplayError("the model's tokenizer has no end-of-sequence token, so a reply could never end")
        self.tokenizer = tokenizer
        self.template = template = Template(tokenizer, config or ModelConfig(name=TINY))
        self._control = {
            token.content: index
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content)
        }
        self.control_ids = frozenset(self._control.values())
        self._control_pattern = _any_of(self._control)
        # A chat repeats its history each turn, so the segments between control tokens are tokenised once.
        self._segment = lru_cache(maxsize=16384)(self._encode_segment)
        self._prompt = lru_cache(maxsize=2048)(self._encode_chat)
        self._tool_prompt = lru_cache(maxsize=2048)(self._encode_tool_chat)
        after_reply, after_past = map(self._first_control, (template.after_reply, template.after_past_reply))
        # Where the template ends a reply with nothing, the model may stop at the marker of the next role.
        fallback: int = after_past if after_past is not None and after_past in stop_tokens else tokenizer.eos_token_id
        self.end_of_turn: int = fallback if after_reply is None else after_reply
        """The token that the template puts after a reply, which need not be the tokenizer's EOS."""
        self.end_of_past_turn = self.end_of_turn if after_past is None else after_past
        self.stop_tokens = frozenset({self.end_of_turn, *stop_tokens})
        self.think_open, self.think_close, self.after_reasoning = map(self._encode_markup, template.reasoning)
        opener, closer, _ = template.reasoning
        # In some templates the tag that closes reasoning also ends a turn.
        self._reasoning_tags = [tag for tag in (opener.strip(), closer) if tag not in template.after_past_reply]
        self._before_reply = self._find_text_before_reply()

    def prompt(self, messages: Messages, reasoning: bool = False, tools: str | None = None) -> Ids:
        """`tools` are the schemas as JSON."""
        if tools or has_calls(messages):
            try:
                return self._tool_prompt(json.dumps(messages, ensure_ascii=False), reasoning, tools or "null")
            except RecursionError:
                raise SelfplayError("a tool's schema or a call's arguments are nested too deeply") from None
        return self._prompt(tuple([(message["role"], message["content"]) for message in messages]), reasoning)

    def forget(self) -> None:
        """Empty the caches of encoded text."""
        for cached in (self._segment, self._prompt, self._tool_prompt):
            cached.cache_clear()

    @cached_property
    def tag_ids(self) -> frozenset[int]:
        """The control tokens that a reply may hold: they are not special, and frame no turn, reasoning or result."""
        added = self.tokenizer.added_tokens_decoder
        if not (ordinary := {token for token in self.control_ids if not added[token].special}):
            return frozenset()
        framing = {self._control[text] for text in self._control_pattern.findall(self.template.frames())}
        return frozenset(ordinary - framing - self.stop_tokens - set(self.tokenizer.all_special_ids))

    @cached_property
    def call_format(self) -> CallFormat:
        try:
            return find_format(self.template, self._control, self.end_of_turn, self.stop_tokens)
        except SelfplayError as error:
            raise SelfplayError(
                f"this model cannot call tools: {error}. Give another as model.chat_template."
            ) from None

    def utterance(self, said: Utterance) -> Ids:
        """Tokenise a turn of a chat with tools, with the token that ends it."""
        native = self.call_format
        if not said.calls:
            return (*self._encode_markup(self.template.answer_header), *self.text(said.content), self.end_of_turn)
        mark = unused_mark(said.reply)
        content, calls = escaped_values([said.content, said.calls], self._tool_pattern, mark)
        written = self.template.turn([ToolCall(*call) for call in calls], "" if native.gap is None else content)
        ids = self._encode(restored(written, mark), mark)
        stop = next((offset for offset, token in enumerate(ids) if token in self.stop_tokens), len(ids))
        return (*ids[:stop], native.end)

    def before_answer(self, with_tools: bool) -> Ids:
        """Return the tokens between reasoning and the answer. With tools, the answer's header is the model's choice."""
        if not (with_tools and self.template.answer_header):
            return self.after_reasoning
        return self._encode_markup(self.template.reasoning.after.removesuffix(self.template.answer_header))

    @cached_property
    def _tool_pattern(self) -> re.Pattern[str]:
        """Matches control strings, and the tags around calls and results that are no tokens."""
        return _any_of({*self._control, *plain_tags(self.template)})

    def text(self, text: str) -> Ids:
        """Tokenise a reply as it stands after the generation prompt."""
        mark = self._unused_character([text])
        escaped = self._escape(text, mark)
        if self._before_reply and text:
            control, before = self._before_reply
            prefix = self._segment(control, before, "", mark)
            ids = self._segment(control, before + self.template.space + escaped, "", mark)
            if ids[: len(prefix)] == prefix:
                return ids[len(prefix) :]
        return self._segment("", escaped, "", mark)

    def continuation(self, text: str) -> Ids:
        """Tokenise text that continues a prefill, without the leading space that some tokenizers add."""
        mark = self._unused_character([text])
        escaped = self._escape(text, mark, keep=self._reasoning_tags)
        for anchor in "\n0":
            prefix, ids = self._encode(anchor, mark), self._encode(anchor + escaped, mark)
            if ids[: len(prefix)] == prefix:
                return ids[len(prefix) :]
        return self._encode(escaped, mark)

    def shares_tokens_with(self, other: "ChatEncoder") -> bool:
        return self._vocabulary == other._vocabulary

    @cached_property
    def _vocabulary(self) -> int:
        return hash(frozenset(self.tokenizer.get_vocab().items()))

    def reasoning_opener(self, prompt: Ids) -> Ids:
        """Return the tokens that open a reasoning block, unless the template or a prefill has opened it."""
        opener = self.template.reasoning.opener
        is_open = self.decode(prompt[-len(opener) - 2 :]).rstrip().endswith(opener) or self.is_reasoning(prompt)
        return () if is_open else self.think_open

    def is_reasoning(self, prompt: Ids) -> bool:
        """Whether the prompt ends inside a reasoning block, which the template or a prefill has opened."""
        opener, closer, _ = self.template.reasoning
        _, opened, thought = self._reply_so_far(prompt).rpartition(opener.strip())
        return bool(opened) and closer not in thought

    def is_answering(self, prompt: Ids) -> bool:
        """Whether a prefill has begun the answer, in a prompt rendered with reasoning on."""
        return self._reply_so_far(prompt).strip() not in ("", self._header[1]) and not self.is_reasoning(prompt)

    def needs_reasoning(self, prompt: Ids) -> bool:
        """Whether a prefill has opened a reasoning block that only a control token can close."""
        if self.control_ids.isdisjoint(self.think_close) or not self.think_open or self.think_open[0] not in prompt:
            return False
        return self.is_reasoning(prompt)

    def _reply_so_far(self, prompt: Ids) -> str:
        _, found, reply = self.decode(prompt).rpartition(self._header[0])
        after_result = self.template.result_frame.partition(RESULT)[2].strip()
        if after_result:  # some templates go on after a result without a header
            reply = reply.rpartition(after_result)[2]
        return reply if found else ""

    @cached_property
    def _header(self) -> tuple[str, str]:
        """The text between a user message and the reply, and what follows it when reasoning is on."""
        question = [{"role": "user", "content": _QUESTION}]
        asked, prefilled = (
            self.decode(self.prompt(messages, reasoning=True)).rpartition(_QUESTION)[2]
            for messages in (question, [*question, {"role": "assistant", "content": "Yes"}])
        )
        header = asked.partition(self.template.reasoning.opener.strip())[0]
        while not prefilled.startswith(header):
            header = header[:-1]
        header = header.strip()
        # Without a header to look for, no prompt counts as prefilled.
        return header or chr(_PRIVATE_USE), asked.strip().removeprefix(header).strip()

    def reasoning_in(self, ids: Sequence[int]) -> str:
        """Decode a reasoning block, without its tags."""
        opener, closer, after = self.template.reasoning
        text = self.decode(ids).removeprefix(opener).removesuffix(after)
        if after.strip():  # with tools, the answer's header is not part of the block
            text = text.removesuffix(after.removesuffix(self.template.answer_header))
        return text.rstrip().removesuffix(closer)

    def decode(self, ids: Sequence[int], skip_special: bool = False) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=skip_special, clean_up_tokenization_spaces=False)

    def _encode_chat(self, chat: Chat, reasoning: bool) -> Ids:
        mark = self._unused_character([content for _, content in chat])
        messages = [{"role": role, "content": self._escape(content, mark)} for role, content in chat]
        if chat and chat[-1][0] == "assistant":
            messages[-1]["content"] = self._escape(chat[-1][1], mark, keep=self._reasoning_tags)
        return self._encode(self.template.prompt(messages, reasoning), mark)

    def _encode_tool_chat(self, chat: str, reasoning: bool, tools: str) -> Ids:
        mark, given = unused_mark(chat + tools), json.loads(chat)
        messages, schemas = escaped_values([given, json.loads(tools)], self._tool_pattern, mark)
        if (prefill := prefill_of(given)) is not None:
            messages[-1]["content"] = self._escape(prefill, mark, keep=self._reasoning_tags)
        return self._encode(restored(self.template.prompt(messages, reasoning, schemas), mark), mark)

    def _encode_markup(self, text: str) -> Ids:
        return self._encode(text, self._unused_character([text]))

    def _encode(self, rendered: str, mark: str) -> Ids:
        parts = ["", *self._control_pattern.split(rendered), ""]  # control tokens at even indices
        ids: list[int] = []
        for before, text, after in zip(parts[0::2], parts[1::2], parts[2::2], strict=False):
            ids += self._segment(before, text, after, mark)
            if after:
                ids.append(self._control[after])
        return tuple(ids)

    def _encode_segment(self, before: str, text: str, after: str, mark: str) -> Ids:
        """Tokenise `text` as it stands between two control tokens, whose presence can alter its edges."""
        parts = f"{before}{text}{after}".split(mark)
        ids = tuple(chain.from_iterable(map(self._tokenize, parts)))
        ids = ids[bool(before) : len(ids) - bool(after)]
        if not self.control_ids.isdisjoint(ids):  # a normaliser turned a look-alike into the real thing
            ids = tuple(chain.from_iterable(map(self._tokenize, text.replace(mark, ""))))
        if not (self.control_ids - {self.tokenizer.unk_token_id}).isdisjoint(ids):
            raise SelfplayError(f"this tokenizer cannot spell {text[:80]!r} without a control token")
        return ids

    def _tokenize(self, text: str) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _escape(self, content: str, mark: str, keep: Collection[str] = ()) -> str:
        """Put `mark` inside each control string. The text is later cut there and tokenised in parts."""
        content = content.encode(errors="replace").decode()  # lone surrogates crash tokenizers
        return self._control_pattern.sub(lambda found: found[0] if found[0] in keep else mark.join(found[0]), content)

    @staticmethod
    def _unused_character(texts: Sequence[str]) -> str:
        return next(mark for mark in map(chr, count(_PRIVATE_USE)) if not any(mark in text for text in texts))

    def _first_control(self, text: str) -> int | None:
        found = self._control_pattern.search(text)
        return self._control[found[0]] if found else None

    def _find_text_before_reply(self) -> tuple[str, str] | None:
        """Return the prompt's last control token and the text after it, if they change how a reply is tokenised."""
        rendered = self.template.prompt([{"role": "user", "content": "."}], reasoning=False)
        *_, control, before = "", *self._control_pattern.split(rendered)
        in_place = self._tokenize(f"{control}{before}{self.template.space}a")
        return None if in_place == self._tokenize(control + before) + self._tokenize("a") else (control, before)
