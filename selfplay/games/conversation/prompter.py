"""Puts new rows to trained roles, with the prompts of their game and without its data or reward."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from itertools import chain
from typing import Any

from selfplay.core.decision import Decision, Messages, prefill_of
from selfplay.core.episode import Player, Reply
from selfplay.core.forms import Choice, Form, Text
from selfplay.core.plugins import load_class, plugin_names
from selfplay.core.seeds import fingerprint, nth
from selfplay.core.tools import Tools, Utterance
from selfplay.data.fields import fold
from selfplay.data.prompting.columns import columns_among
from selfplay.data.prompting.tasks import as_text, is_filled
from selfplay.data.row import Row
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.game import Conversation
from selfplay.games.conversation.prompting import Prompting, shown_columns
from selfplay.games.conversation.script import Said, Step, speech_of
from selfplay.games.conversation.tools.session import Session
from selfplay.games.conversation.tools.turn import ToolTurn, with_opening
from selfplay.support.errors import SelfplayError, unknown

log = logging.getLogger(__name__)


class Prompter:
    def __init__(self, prompting: Prompting, roles: Collection[str] | None = None, system: str | None = None) -> None:
        """Models answer for `roles`, by default all that learn. `system` replaces their system prompts."""
        options = dict(prompting.env or {})
        if (name := options.pop("name", None)) not in (built_in := plugin_names("selfplay.games")):  # never code
            raise SelfplayError(unknown("built-in game", name, built_in))
        game_type = load_class("selfplay.games", name, "game", Conversation)
        self.game, self._prompting, self._system = game_type.unscored(**options), prompting, system
        self.steps, self._noted = self.game.steps, False
        self.roles = list(self.game.learners if roles is None else roles)
        for role in self.roles:
            if role not in self.game.learners:
                raise SelfplayError(unknown("policy", role, self.game.learners))

    def columns(self, stem: str | None = None) -> list[str]:
        """Name a column for each turn: after its role, or for the only role that learns `reply`, or after `stem`."""
        stem = stem or ("reply" if len(self.game.learners) == 1 else None)
        names, turns = [], Counter[str]()
        for step in self.steps:
            name = step.role
            if stem and step.role in self.roles:
                name = f"{stem}_{step.role}" if self.roles[1:] else stem
            turns[name] += 1
            names.append(name if turns[name] == 1 else f"{name}_{turns[name]}")
        return names

    @property
    def version(self) -> str:
        """Identify whatever decides the prompts, apart from the rows."""
        return fingerprint([dict(self._prompting), self._system, self.roles])

    @property
    def fields(self) -> list[str]:
        """Name the fields that a row must have."""
        own = (template for step in self.steps if step.role in self.roles for template in step.shown)
        conditions = filter(None, [*(step.when for step in self.steps), *(part.when for part in self.game.parts)])
        required = self.game.split_fields or sorted({name for each in chain(own, conditions) for name in each.required})
        return [(self._prompt_field or "prompt") if name == "whole_task" else name for name in required]

    @property
    def _prompt_field(self) -> str | None:
        return getattr(self.game.options, "prompt_field", None)

    def form_for_a_chat(self, answer: Text | Choice) -> Form:
        """Return the form in which a chat that is given whole is answered. It has no row to choose tools by."""
        role = next((role for role in self.roles if role in self.game.tools.roles), None)
        return Tools(self.game.tools.toolbox(role, Row({}, "a list of messages")).text, answer) if role else answer

    def lacking(self, fields: Collection[str]) -> list[str]:
        """Return the columns that the run's prompts showed, and that rows with these `fields` lack."""
        named = {name for step in self.steps if step.role in self.roles for t in step.shown for name in t.fields}
        if columns_among(tuple(fields)).system or self._system is not None or self._prompting.systems:
            named.discard("system")
        shown = shown_columns(self._prompting.columns, named, self._prompt_field)
        for_reset = {fold(name) for factory in self.game.tools.factories for name in factory.columns}
        shown += [name for name in self._prompting.columns if fold(name) in for_reset and name not in shown]
        return [name for name in shown if fold(name) not in map(fold, fields)]

    def messages(self, step: Step, row: Row, messages: Messages) -> Messages:
        """Apply `env.prompts` and `env.reword`, and give the chat its system prompt."""
        messages = self.game.ablation.rendering(list, step.role, step.role)(messages)
        system, has_system = self._system, messages[0]["role"] == "system"
        if system is None and not has_system and not columns_among(tuple(row.columns)).system:
            system = self._prompting.systems.get(step.role)
            if system and not self._noted:
                self._noted = True
                log.warning("note: the system prompt is the one that the run's own rows had: %.200r", system)
        if system is None:
            return messages
        rest = messages[1:] if has_system else messages
        return [{"role": "system", "content": system}, *rest] if system else rest


class Dialogue:
    """One row's way through the game's turns. The replies of roles that no model plays are given to it."""

    def __init__(self, prompter: Prompter, earlier: "Dialogue | None" = None, seed: int = 0) -> None:
        """After an `earlier` dialogue, each role goes on with the chat and the environment that it had."""
        self._prompter, self._seed = prompter, seed
        self.transcript: list[Said] = list(earlier.transcript) if earlier else []
        self._sessions: dict[str, Session] = earlier._sessions if earlier else {}
        self._resets: list[Future[None]] = []
        self._turn: ToolTurn | None = None
        self._calls_made = Counter[str]()
        self.calls: dict[int, Messages] = {}
        """The calls and results that came before a reply, by the place of its turn."""
        self.row, self.place = Row({}), len(prompter.steps)
        self.replies: dict[int, Reply] = {}
        """The models' replies, by the place of their turn."""
        self.error = ""

    def begin(self, row: Row) -> None:
        """Where another role would speak first and the row lacks its reply, take a suite that does without it."""
        game = self._prompter.game
        shown = game.shown(game.prepared(row))
        for variant in (shown, *(AmendedRow(shown, changes) for changes in game.options.suites.values()), shown):
            self.row = variant
            self._move_to(0)
            if self.step is None or self.is_models_turn or self._given() is not None:
                return

    def open_tools(self) -> None:
        """Begin to make and reset the row's environments. Until then the models are shown no tools."""
        if not self._sessions:
            self._sessions = self._prompter.game.tools.sessions(self.row, self._seed)
            self._resets = [session.start() for session in dict.fromkeys(self._sessions.values())]

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    @property
    def step(self) -> Step | None:
        """Return the turn that is due, or None once the models have no more."""
        steps = self._prompter.steps[self.place :]
        return steps[0] if not self.error and any(step.role in self._prompter.roles for step in steps) else None

    @property
    def is_models_turn(self) -> bool:
        return self.step is not None and self.step.role in self._prompter.roles

    def decision(self, form: Form | None = None) -> Decision:
        step, row = self._prompter.steps[self.place], self.row
        messages, form = step.messages(row, self.transcript, self._said()), form or step.form(row, self._said())
        if step.role in self._sessions:
            self._turn = self._tool_turn(step, messages, form)
            messages, form = self._turn.chat, self._turn.form
        return Decision(0, step.role, form, self._prompter.messages(step, row, messages), list)

    def _tool_turn(self, step: Step, messages: Messages, form: Form) -> ToolTurn:
        """Wait for the results of the turn's calls, or begin the turn."""
        if turn := self._turn:
            self._calls_made[step.role] += len(turn.take_results())
            self.calls[self.place] = turn.chat[len(turn.opening) - (prefill_of(turn.opening) is not None) :]
            if turn.is_over_the_limit:
                raise SelfplayError(f"it went beyond env.max_calls={self._prompter.game.options.max_calls}")
            return turn
        while self._resets:
            self._resets.pop(0).result()
        session = self._sessions[step.role]
        if step.earlier(self.transcript) is None:
            messages = with_opening(messages, session.opening, self.row)
        return ToolTurn(step, session, self._prompter.game.tools.toolbox(step.role, self.row), messages, form)

    def answer(self, reply: Reply) -> None:
        """Add a model's reply, of which later turns get what its form reads. After calls, the turn goes on."""
        if reply.failure:
            self.error = reply.failure
            return
        step, said = self._prompter.steps[self.place], self._said()
        if turn := self._turn:
            utterance = Utterance.of(turn.form.read(reply.text) or "")
            if utterance.calls:
                turn.call(reply, utterance, self._prompter.game.options.max_calls - self._calls_made[step.role])
                return
            self._turn, self.replies[self.place] = None, reply._replace(text=Utterance.of(reply.text).content)
            self.transcript.append(turn.answered(reply, utterance.content))
        else:
            text = step.form(self.row, said).read(reply.text) or ""
            self.replies[self.place] = reply
            self.transcript.append(Said(step, text, step.messages(self.row, self.transcript, said)))
        self._move_to(self.place + 1)

    def hear(self, text: str) -> None:
        """Add the reply of a role that no model plays."""
        step = self._prompter.steps[self.place]
        self.transcript.append(Said(step, step.form(self.row, self._said()).read(text) or "", []))
        self._move_to(self.place + 1)

    def next_decision(self, form: Form | None = None) -> Decision | None:
        """Take other roles' replies from the row's columns, up to a model's turn. A missing one ends the exchange."""
        while self.step and not self.is_models_turn and (text := self._given()) is not None:
            self.hear(text)
        if self.is_models_turn:
            return self.decision(form)
        if not (self.replies or self.error):
            column = self.step and self._prompter.columns()[self.place]
            why = f"{self.step.role} speaks first, so its reply must be in a column '{column}'" if self.step else ""
            raise SelfplayError(f"{self.row.where}: {why or 'the game has no turn for the policy on this row'}")
        return None

    def _given(self) -> str | None:
        value = self.row.get(self._prompter.columns()[self.place])
        return as_text(value) if is_filled(value) else None

    def _said(self) -> dict[str, list[str]]:
        return {role: [said.text for said in speech_of(self.transcript, role)] for role in self._prompter.game.cast}

    def _move_to(self, place: int) -> None:
        steps, said = self._prompter.steps, self._said()
        self.place = next((n for n in range(place, len(steps)) if steps[n].is_due(self.row, said)), len(steps))


def converse(
    prompter: Prompter,
    rows: Sequence[Row],
    players: Mapping[str, Player],
    seeds: Sequence[int],
    form: Form | None = None,
) -> list[Dialogue]:
    """Play each row's turns, with one batched call to each player a turn. A row that fails gets its `error`."""
    dialogues = [Dialogue(prompter, seed=seed) for seed in seeds]
    answered = Counter[Dialogue]()

    def attempt(dialogue: Dialogue, action: Any, *arguments: Any) -> Any:
        try:
            return None if dialogue.error else action(*arguments)
        except SelfplayError as error:
            dialogue.error = str(error)

    for dialogue, row in zip(dialogues, rows, strict=True):
        attempt(dialogue, dialogue.begin, row)
        attempt(dialogue, dialogue.open_tools)
    while True:
        asked = defaultdict(list)
        for dialogue, seed in zip(dialogues, seeds, strict=True):
            if decision := attempt(dialogue, dialogue.next_decision, form):
                turn_seed = nth(seed, answered[dialogue]) if answered[dialogue] else seed
                answered[dialogue] += 1
                asked[decision.role].append((dialogue, decision, turn_seed))
        if not asked:
            for dialogue in dialogues:
                dialogue.close()
            return dialogues
        for role, batch in asked.items():
            waiting, decisions, turn_seeds = zip(*batch, strict=True)
            for dialogue, reply in zip(waiting, players[role].answer(decisions, turn_seeds), strict=True):
                attempt(dialogue, dialogue.answer, reply)
