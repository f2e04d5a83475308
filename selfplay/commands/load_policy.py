"""`selfplay.load_policy` loads a trained policy for use from Python."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count, islice
from typing import Any, Self, overload

from selfplay.commands.compose.composition import compose_config
from selfplay.commands.compose.habits import as_overrides
from selfplay.commands.compose.handed_over import HandedOver
from selfplay.config.commands import PlayConfig
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision, Messages
from selfplay.core.episode import Player, Reply
from selfplay.core.forms import Choice, Form, Text
from selfplay.core.game import Game
from selfplay.core.schemas import Json
from selfplay.core.seeds import derive
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.data.row import Row
from selfplay.games.conversation.prompter import Prompter, converse
from selfplay.players.roster import Roster
from selfplay.players.sources import ModelSource
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)

Prompt = Decision | Messages | Mapping[str, Any] | str


class Completion(str):
    """A reply's text. `cut` says that it reached its token limit, and `error` why a prompt of a list got none."""

    reasoning: str
    cut: bool
    error: str
    calls: tuple[ToolCall, ...]
    """Calls that are handed back, for the caller to make. They answer a list of messages or a decision."""
    messages: Messages
    """The messages that the reply adds to its chat, with the calls that were made for a row and their results."""

    @classmethod
    def of(cls, reply: Reply, may_call: bool = False, before: Sequence[Json] = ()) -> Self:
        said = Utterance.of(reply.text) if may_call else Utterance(reply.text)
        completion = cls(said.content)
        completion.calls, completion.messages = said.calls, [*before, *([] if reply.failure else [said.message])]
        completion.reasoning, completion.cut, completion.error = reply.reasoning, reply.cut, reply.failure
        return completion


class LoadedPolicy:
    """Call it with a prompt for its reply, or with a list of prompts for theirs, which are computed in batches.

    Text, or a row as a dict, is put as the run put its rows. A decision or a list of chat messages goes as it stands.
    A policy's tools are run for text or a row. For messages they are shown, and its calls are handed back.
    """

    def __init__(self, spec: str, policy: str | None, greedy: bool, settings: Mapping[str, Any]) -> None:
        self._handed = HandedOver(spec, policy, settings)
        self._settings, self._calls = settings, count()
        ((name, source),) = self._handed.sources.items()
        self.name = policy or name
        self._player: Player
        if isinstance(source, ModelSource):
            self._player = self._handed.players(greedy)[name]
        else:
            self._player = Roster(self.game).lineup({name: source}, SamplingConfig(), greedy)[name]

    @cached_property
    def game(self) -> Game:
        """This is the run's game. If that has code of a user's, `load_policy` must be given it, as in `env={...}`."""
        run = self._handed.run
        if run is None and "env" not in self._settings:
            raise SelfplayError(f"{self._handed.spec} is an export, which has no game. Name one, as in env='kuhn'")
        words = as_overrides((), {**({"from_run": run.path} if run else {}), **self._settings})
        return PlayConfig.read(compose_config("play", words)).make_game()

    @overload
    def __call__(self, asked: Prompt, options: Sequence[str] = ()) -> Completion: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, asked: Iterable[Prompt], options: Sequence[str] = ()) -> list[Completion]: ...

    def __call__(self, asked: Any, options: Sequence[str] = ()) -> Completion | list[Completion]:
        """With `options`, the reply is one of them. A prompt that fails raises, or in a list gets an `error`."""
        if not isinstance(asked, Decision | Mapping | str) and isinstance(asked, Iterable):
            asked = list(asked)
            if not _is_chat(asked):
                replies = self._answer(asked, options)
                if errors := [reply.error for reply in replies if reply.error]:
                    log.warning("warning: %d of %d prompts got no reply. One: %s", len(errors), len(asked), errors[0])
                return replies
        (reply,) = self._answer([asked], options)
        if reply.error:
            raise SelfplayError(f"{self.name} could not reply: {reply.error}")
        return reply

    def _answer(self, prompts: Sequence[Any], options: Sequence[str]) -> list[Completion]:
        form = Choice(tuple(options)) if options else None
        seeds = [derive("loaded", self._handed.seed, call) for call in islice(self._calls, len(prompts))]
        rows, decisions = {}, {}
        for index, prompt in enumerate(prompts):
            if isinstance(prompt, str):
                prompt = {self._field: prompt} if self._field else [{"role": "user", "content": prompt}]
            if isinstance(prompt, Mapping):
                rows[index] = Row(dict(prompt), f"prompt {index + 1}")
            elif isinstance(prompt, Decision):
                decisions[index] = prompt
            elif _is_chat(prompt):
                decisions[index] = Decision(0, self.name, self._chat_form(form or Text()), prompt, list)
            else:
                raise SelfplayError(f"a prompt is text, a dict, a list of messages or a decision, not {prompt!r:.80}")
        answers = self._player.answer(list(decisions.values()), [seeds[index] for index in decisions])
        replies = {
            index: Completion.of(reply, isinstance(decision.form, Tools))
            for (index, decision), reply in zip(decisions.items(), answers, strict=True)
        }
        if rows:
            players = dict.fromkeys(self._prompter.roles, self._player)
            dialogues = converse(self._prompter, list(rows.values()), players, [seeds[index] for index in rows], form)
            for index, dialogue in zip(rows, dialogues, strict=True):
                last = Reply("", failure=dialogue.error) if dialogue.error else dialogue.replies[max(dialogue.replies)]
                place = dialogue.place if dialogue.error else max(dialogue.replies)
                replies[index] = Completion.of(last, before=dialogue.calls.get(place, ()))
        return [replies[index] for index in range(len(prompts))]

    def _chat_form(self, answer: Text | Choice) -> Form:
        return self._prompter.form_for_a_chat(answer) if self._has_tools else answer

    @cached_property
    def _has_tools(self) -> bool:
        return self._handed.has_tools

    @cached_property
    def _prompter(self) -> Prompter:
        return self._handed.prompter()

    @cached_property
    def _field(self) -> str | None:
        """Name the field for which text stands: the row's only one, or else the reply that the policy hears first."""
        prompter = self._prompter
        opener = prompter.steps[0].role
        fields = prompter.fields or ([] if opener in prompter.roles else [opener])
        if len(fields) != 1:
            log.warning("warning: text goes as it stands. For the run's prompt, pass a dict with the keys %s", fields)
            return None
        if lacking := prompter.lacking(fields):
            log.warning("warning: the run's prompts also showed %s; to give them, pass a dict", ", ".join(lacking))
        return fields[0]


def _is_chat(items: Any) -> bool:
    if not (isinstance(items, list | tuple) and items):
        return False
    return all(isinstance(item, Mapping) and {"role", "content"} <= item.keys() for item in items)
