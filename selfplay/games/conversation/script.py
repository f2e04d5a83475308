"""The declared turns, compiled, and the chat that each of them shows to its speaker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from selfplay.core.bots import random_bot
from selfplay.core.decision import Decision, Messages, with_reply
from selfplay.core.forms import Choice, Form, Schema, Text
from selfplay.core.tools import Tools, Utterance
from selfplay.data.prompting.templated import FINISHED, read_templated, unreadable
from selfplay.data.prompting.turns import tool_chat, uses_tools
from selfplay.data.rows import Row
from selfplay.games.conversation.declaration import Turn
from selfplay.games.conversation.templates import Replies, Template
from selfplay.games.conversation.written import Written
from selfplay.support.errors import SelfplayError

CLOSING_WORDS = "Done."


class Said(NamedTuple):
    """A reply that has been given. An unreadable one has no text."""

    step: "Step"
    text: str
    """This is what the form read, and what other roles are told."""
    messages: Messages
    """The speaker had been shown these."""
    written: Written = Written()
    chat_with_calls: Messages | None = None
    was_asked: bool = True
    """False for a turn that came after the limit of calls had ended the match."""

    @property
    def chat(self) -> Messages:
        """Return the speaker's chat after this turn."""
        return self.chat_with_calls or with_reply(self.messages, self.text)


def speech_of(transcript: Sequence[Said], role: str) -> list[Said]:
    return [said for said in transcript if said.step.role == role and said.step.is_speech]


class Step:
    """One turn of the script. Rewards add steps of their own, to ask a judge or to score a target."""

    is_speech = True

    def __init__(self, turn: Turn, key: str, system: Template | None) -> None:
        self.role, self.aside, self.system = turn.role, turn.aside, system
        self.prompt = Template(turn.prompt, f"{key}.prompt")
        self.when = Template(turn.when, f"{key}.when", expression=True) if turn.when else None
        self.examples = [Template(text, f"{key}.examples.{index}") for index, text in enumerate(turn.examples)]
        self._form = _form_of(turn, key)

    def __deepcopy__(self, memo: object) -> "Step":
        return self

    @property
    def shown(self) -> list[Template]:
        """Return the templates whose text reaches the speaker."""
        return [template for template in (self.system, self.prompt) if template]

    @property
    def templates(self) -> list[Template]:
        return [*self.shown, *([self.when] if self.when else [])]

    def is_due(self, row: Row, replies: Replies) -> bool:
        return self.when is None or self.when(row, replies)

    def form(self, row: Row, replies: Replies) -> Form:
        return self._form

    def earlier(self, transcript: Sequence[Said]) -> Said | None:
        """Return the turn whose chat this one continues."""
        own = (said for said in reversed(transcript) if said.step.role == self.role and not said.step.aside)
        return None if self.aside else next(own, None)

    def messages(self, row: Row, transcript: Sequence[Said], replies: Replies) -> Messages:
        """Continue the speaker's own chat, or open one with its system prompt."""
        new = self._prompt_messages(row, replies)
        if earlier := self.earlier(transcript):
            return [*earlier.chat, *new]
        if not (system := self.system(row, replies).strip() if self.system else ""):
            return new
        if new[0]["role"] == "system":
            if new[0]["content"].strip().startswith(system):  # the chat was made from the same column
                return new
            system, new = f"{system}\n\n{new[0]['content']}", new[1:]
        return [{"role": "system", "content": system}, *new]

    def _prompt_messages(self, row: Row, replies: Replies) -> Messages:
        value = row.get(self.prompt.sole_field) if self.prompt.sole_field else None
        if isinstance(value, list | tuple) and value and all(isinstance(item, Mapping) for item in value):
            if uses_tools(value):  # a task has read its own already
                return list(value) if self.prompt.sole_field == "whole_task" else tool_chat(value, row.where)
            return [{"role": message["role"], "content": message["content"]} for message in value]
        if isinstance(value, str) and (templated := read_templated(value, row.where)):
            if templated.finished:
                raise unreadable(row.where, templated.template, FINISHED)
            return templated.messages
        return [{"role": "user", "content": self.prompt(row, replies)}]


def _form_of(turn: Turn, key: str) -> Form:
    if sum(map(bool, (turn.choices, turn.json_schema, turn.max_tokens))) > 1:
        raise SelfplayError(f"{key}: give only one of choices, json_schema and max_tokens")
    if len(set(turn.choices)) < len(turn.choices):
        raise SelfplayError(f"{key}.choices must differ from each other")
    if turn.json_schema:
        from jsonschema import Draft202012Validator, SchemaError

        try:
            Draft202012Validator.check_schema(dict(turn.json_schema))
        except SchemaError as error:
            raise SelfplayError(f"{key}.json_schema: {error.message}") from None
        return Schema.of(turn.json_schema)
    return Choice(turn.choices) if turn.choices else Text(turn.max_tokens)


@dataclass(frozen=True)
class View:
    """A seat knows its messages and nothing else. The bot `script` is a teacher, so its examples may read any field."""

    messages: Messages
    examples: Sequence[Template] = field(compare=False, repr=False)
    row: Row = field(compare=False, repr=False)
    replies: Replies = field(compare=False, repr=False)


def usable_examples(examples: Sequence[Template], row: Row) -> list[Template]:
    return [example for example in examples if all(name in row for name in example.required)]


def shows_calls(examples: Sequence[Template], row: Row) -> bool:
    """Say whether one of the examples makes calls. One that reads replies is judged by its wording."""
    return any(
        '"tool_calls"' in example.wording if example.speakers else Utterance.of(example(row, {})).calls
        for example in usable_examples(examples, row)
    )


def _scripted_with_tools(decision: Decision, form: Tools, seed: int) -> str:
    """Open the turn with an example that makes calls, and answer their results with one that makes none."""
    view: View = decision.knowledge
    filled = (example(view.row, view.replies).strip() for example in usable_examples(view.examples, view.row))
    legal = [reply for reply in filled if form.read(reply) is not None]
    calling = [reply for reply in legal if Utterance.of(reply).calls]
    answers = [reply for reply in legal if reply not in calling]
    if calling and view.messages[-1]["role"] != "tool":
        return Random(seed).choice(calling)
    if calling and not answers:
        return CLOSING_WORDS if form.read(CLOSING_WORDS) else random_bot(decision.with_form(form.answer), seed)
    return Random(seed).choice(answers) if answers else random_bot(decision, seed)


def script_bot(decision: Decision, seed: int) -> str:
    """Give one of the turn's examples, and a random reply where it has none that is legal."""
    view: View = decision.knowledge
    if isinstance(decision.form, Tools):
        return _scripted_with_tools(decision, decision.form, seed)
    if usable := usable_examples(view.examples, view.row):
        reply = Random(seed).choice(usable)(view.row, view.replies).strip()
        if decision.form.read(reply) is not None:
            return reply
    return random_bot(decision, seed)
