"""Turns chat messages into token ids, such that message content can never yield a control token."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

from jinja2 import TemplateError

from selfplay.core.decision import Messages
from selfplay.core.episode import Ids
from selfplay.core.errors import SelfplayError
from selfplay.core.forms import THINK_CLOSE, THINK_OPEN

# For models without a chat template. Turns end with a control token, which content cannot forge.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message['role'] + ':\\n' + message['content'] + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)
_PRIVATE_USE = 0xF0000

Chat = tuple[tuple[str, str], ...]


class ChatEncoder:
    """Gives the ids of `apply_chat_template`, except that control strings inside content are spelt out."""

    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.eos_token_id is None:
            raise SelfplayError("the model's tokenizer has no end-of-sequence token, so a reply could never end")
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.tokenizer = tokenizer
        self._control = {
            token.content: index
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content)
        }
        self.control_ids = frozenset(self._control.values())
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, sorted(self._control, key=len)[::-1]))})")
        # A chat repeats its history each turn, so the pieces between control tokens are tokenised once.
        self._piece = lru_cache(maxsize=16384)(self._encode_piece)
        self._prompt = lru_cache(maxsize=2048)(self._encode_chat)
        self._takes_system = self._accepts_system_message()
        self.end_of_turn = self._find_end_of_turn()
        self.think_open, self.think_close = (self._tokenize(text) for text in (THINK_OPEN, THINK_CLOSE))
        self.after_reasoning = self._find_space_after_reasoning()

    def prompt(self, messages: Messages, reasoning: bool = False) -> Ids:
        return self._prompt(tuple([(message["role"], message["content"]) for message in messages]), reasoning)

    def text(self, text: str) -> Ids:
        """The one tokenisation of a reply."""
        mark = self._unused_character([text])
        return self._piece("", self._escape(text, mark), "", mark)

    def reasoning_opener(self, prompt: Ids) -> Ids:
        """The tokens that open a reasoning block, unless the template has already done so."""
        return () if self.decode(prompt[-8:]).rstrip().endswith(THINK_OPEN) else self.think_open

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def _encode_chat(self, chat: Chat, reasoning: bool) -> Ids:
        mark = self._unused_character([content for _, content in chat])
        messages = [{"role": role, "content": self._escape(content, mark)} for role, content in chat]
        if not self._takes_system and len(messages) > 1 and messages[0]["role"] == "system":
            messages[:2] = [{"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}]
        try:
            rendered = self._render(messages, add_generation_prompt=True, enable_thinking=reasoning)
        except TemplateError as error:
            raise SelfplayError(f"the model's chat template refuses this game's messages: {error}") from None
        parts = ["", *self._control_pattern.split(rendered), ""]  # control tokens at the even places
        ids: list[int] = []
        for before, text, after in zip(parts[0::2], parts[1::2], parts[2::2], strict=False):
            ids += self._piece(before, text, after, mark)
            if after:
                ids.append(self._control[after])
        return tuple(ids)

    def _encode_piece(self, before: str, text: str, after: str, mark: str) -> Ids:
        """Tokenise `text` as it stands between two control tokens, whose presence can alter its edges."""
        parts = f"{before}{text}{after}".split(mark)
        ids = tuple(chain.from_iterable(map(self._tokenize, parts)))
        ids = ids[bool(before) : len(ids) - bool(after)]
        if not self.control_ids.isdisjoint(ids):  # a normaliser turned a look-alike into the real thing
            ids = tuple(token for token in chain.from_iterable(map(self._tokenize, text.replace(mark, ""))))
        if not (self.control_ids - {self.tokenizer.unk_token_id}).isdisjoint(ids):
            raise SelfplayError(f"this tokenizer cannot spell {text[:80]!r} without a control token")
        return ids

    def _tokenize(self, text: str) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _escape(self, content: str, mark: str) -> str:
        """Put `mark` inside each control string. The text is later cut there and tokenised in parts."""
        content = content.encode(errors="replace").decode()  # lone surrogates crash tokenizers
        return self._control_pattern.sub(lambda found: mark.join(found[0]), content)

    @staticmethod
    def _unused_character(texts: Sequence[str]) -> str:
        return next(mark for mark in map(chr, count(_PRIVATE_USE)) if not any(mark in text for text in texts))

    def _render(self, messages: Messages, **options: bool) -> str:
        return self.tokenizer.apply_chat_template(messages, tokenize=False, **options)

    def _accepts_system_message(self) -> bool:
        try:
            return "\x01" in self._render([{"role": "system", "content": "\x01"}, {"role": "user", "content": "."}])
        except TemplateError:
            return False

    def _find_end_of_turn(self) -> int:
        """The control token that the template puts after a reply, which need not be the tokenizer's EOS."""
        rendered = self._render([{"role": "user", "content": "."}, {"role": "assistant", "content": "\x01"}])
        found = self._control_pattern.search(rendered.partition("\x01")[2])
        return self._control[found[0]] if found else self.tokenizer.eos_token_id

    def _find_space_after_reasoning(self) -> Ids:
        """What the template puts between reasoning and answer, seen in the empty block that turns reasoning off."""
        rendered = self._render([{"role": "user", "content": "."}], add_generation_prompt=True, enable_thinking=False)
        _, closed, space = rendered.rpartition(THINK_CLOSE)
        return self._tokenize(space) if closed and space.isspace() else ()
