"""`selfplay chat` lets a person talk to a trained policy, which is prompted as it was in its run."""

import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from itertools import count, takewhile

from selfplay.cluster.process import tuned
from selfplay.commands.compose.handed_over import HandedOver, add_arguments, read_arguments
from selfplay.core.decision import Messages
from selfplay.core.episode import Player, Reply
from selfplay.core.schemas import compact
from selfplay.core.seeds import derive
from selfplay.core.tools import Tools, Utterance
from selfplay.data.fields import fold
from selfplay.data.row import Row
from selfplay.games.conversation.prompter import Dialogue, Prompter
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import printable, say

NEW, QUIT = "/new", "/quit"


class _NewChat(Exception):
    """The person has asked to begin afresh."""


class Chat:
    """The person gives each row's fields, and speaks for the game's other roles. Only replies go to stdout."""

    def __init__(self, prompter: Prompter, player: Player, fields: Mapping[str, str], seed: int) -> None:
        self._prompter, self._player, self._fields = prompter, player, fields
        self._asked = [name for name in prompter.fields if fold(name) not in map(fold, fields)]
        self._seeds = (derive("chat", seed, turn) for turn in count())
        self._resets = (derive("reset", seed, number) for number in count())
        self._has_listened = False

    def run(self) -> None:
        if lacking := self._prompter.lacking([*self._asked, *self._fields]):
            _note(f"warning: the run's prompts also showed {', '.join(lacking)}. Give them as --field NAME=TEXT")
        earlier: Dialogue | None = None
        while True:
            self._has_listened = False
            try:
                earlier = self._exchange(earlier)
            except _NewChat:
                earlier = None
            except EOFError:
                return
            except SelfplayError as error:
                if not self._has_listened:
                    raise
                _note(f"No reply: {error}" + (f" Type {NEW} to begin afresh." if earlier else ""))
            if not self._has_listened:  # nothing was asked, so the next exchange would be the same
                return

    def _exchange(self, earlier: Dialogue | None) -> Dialogue:
        dialogue = Dialogue(self._prompter, earlier, next(self._resets))
        dialogue.begin(Row({**self._fields, **{name: self._listen(name) for name in self._asked}}, "your message"))
        if dialogue.step is None:
            raise SelfplayError("the game has no turn for the policy on this row")
        dialogue.open_tools()
        while step := dialogue.step:
            if not dialogue.is_models_turn:
                dialogue.hear(self._listen(step.role))
                continue
            decision = dialogue.decision()
            _show_results(decision.messages)
            (reply,) = self._player.answer([decision], [next(self._seeds)])
            if reply.failure:
                raise SelfplayError(reply.failure)
            _show(reply, Utterance.of(reply.text) if isinstance(decision.form, Tools) else Utterance(reply.text))
            dialogue.answer(reply)
        return dialogue

    def _listen(self, name: str) -> str:
        """Read a message. A line that ends in a backslash goes on in the next."""
        self._has_listened, text = True, ""
        while not text.strip():
            text = _line(f"{name}> ")
            while text.endswith("\\"):
                text = text[:-1] + "\n" + _line("... ")
        if text.strip() == QUIT:
            raise EOFError
        if text.strip() == NEW:
            raise _NewChat
        return text


def _line(label: str) -> str:
    try:
        return input(printable(label) if sys.stdin.isatty() else "")
    except UnicodeDecodeError:
        raise SelfplayError(f"the input is not {sys.stdin.encoding} text") from None


def _show_results(messages: Messages) -> None:
    for message in reversed(list(takewhile(lambda message: message["role"] == "tool", reversed(messages)))):
        _note(f"[result of {message['name']}] {message['content']}")


def _show(reply: Reply, said: Utterance) -> None:
    if reply.reasoning:
        _note(f"[reasoning] {reply.reasoning}")
    if said.content or not said.calls:
        say(said.content)
    for name, arguments in said.calls:
        _note(f"[call] {name} {compact(arguments)}")
    if reply.cut:
        _note("[cut at its token limit]")


def _note(text: str) -> None:
    say(text, file=sys.stderr)


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay chat", description="Talk to a trained policy, prompted as it was in its run.")
    parser.add_argument("source", metavar="RUN", help="DIR (its best on validation), DIR@start, DIR@3, or an export")
    add_arguments(parser, "model.device=cpu")
    chosen = parser.parse_intermixed_args(arguments)
    settings, fields, greedy = read_arguments(chosen)
    handed = HandedOver(chosen.source, chosen.policy, settings, " with --policy")
    prompter = handed.prompter(chosen.system)
    if prompter.roles[1:]:
        raise SelfplayError(f"one policy plays {' and '.join(prompter.roles)}; name a role with --policy")
    with tuned(None):
        (player,) = handed.players(greedy).values()
        if sys.stdin.isatty():
            with suppress(ImportError):
                import_module("readline")  # which gives `input` line editing and a history
            _note(f"Type {NEW} to begin afresh, or {QUIT} to leave. End a line with \\ to go on in the next.")
        Chat(prompter, player, fields, handed.seed).run()
