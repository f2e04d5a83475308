"""The benchmark's workloads, as games that the real trainer plays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from selfplay.core.bots import Bot
from selfplay.core.decision import Decision, Messages
from selfplay.core.forms import Text
from selfplay.core.game import Game
from selfplay.core.seeds import Split, uniform
from selfplay.core.state import Ending, State
from selfplay.games.avalon import transcript
from selfplay.games.avalon.bots import BOTS
from selfplay.games.avalon.forms import BALLOT, REJECT
from selfplay.games.avalon.game import Avalon, AvalonState, Deal
from selfplay.games.avalon.rules import Knowledge

POLICY = "player"

# One token each in the tokenizers of SmolLM2 and Qwen, with or without a leading space.
WORDS = "the of and to in is that for it as with was on be by at this have from or one had not but what all were we can"


@dataclass(frozen=True)
class Workload:
    groups: int
    group_size: int
    view: str | None = None
    """Avalon's view. Without one, the workload is a conversation with the token counts below."""
    players: int = 5
    bots: int = 0
    talk: int = 0
    """Random words added to each of Avalon's questions, to make a transcript as long as one with table talk."""
    shared: int = 0
    observed: int = 0
    sampled: int = 64
    mixed: bool = False
    """Each reply's length is drawn evenly from 1 to `sampled`."""
    tools: bool = False
    """The task of helpdesk.py, in which `sampled` only bounds a reply."""
    kl: float = 0.0
    turns: int = 1
    steps: int = 3
    """How many steps we take. The median one is reported, and is the one that TRL repeats."""
    trl_runs: tuple[tuple[str, int], ...] = ()
    """The rollouts and micro-batch sizes to try. A size of 0 times the rollout alone, and `recorded` the update."""


def _settings(*micro_batches: int, cached: bool = False) -> tuple[tuple[str, int], ...]:
    rollouts = ("generate", "continuous", *["cached"] * cached)
    return *((rollout, 0) for rollout in rollouts), *(("recorded", size) for size in micro_batches)


WORKLOADS = {
    "dialogue": Workload(
        1, 8, shared=256, observed=24, sampled=8, turns=6, steps=5, trl_runs=_settings(1, 2, cached=True)
    ),
    "avalon": Workload(2, 4, view="transcript", steps=5, trl_runs=_settings(1, 2, cached=True)),
    "single_turn": Workload(4, 4, shared=128, trl_runs=_settings(2, 4)),
    "long_reply": Workload(8, 4, shared=128, sampled=256, mixed=True, kl=0.04, trl_runs=_settings(2, 4)),
    "brief": Workload(2, 8, view="brief", trl_runs=_settings(8)),
    "tools": Workload(1, 8, tools=True, trl_runs=(("generate", 0), ("continuous", 1), ("cached", 2))),
}
OURS_ONLY = {
    "long_transcript": Workload(1, 2, view="transcript", players=10, bots=9, talk=220, steps=1),
    "brief_1024": Workload(128, 8, view="brief"),
    "dialogue_x10": Workload(10, 8, shared=256, observed=24, sampled=8, turns=6),
}


def make_game(workload: Workload, chat: Any) -> Game:
    return _Avalon(workload) if workload.view else _Conversation(workload, chat)


def _noise(seed: int, seats: int) -> list[float]:
    """Rewards that differ in every group, so that no token can be skipped for want of an advantage."""
    return [uniform(seed, -1 - seat) for seat in range(seats)]


class _AvalonState(AvalonState):
    def payoffs(self) -> Sequence[float]:
        return _noise(self._seed, len(self.roles))


def _naysayer(decision: Decision, seed: int) -> str:
    """Rejects every team, which makes a match as long as it can be."""
    return REJECT if decision.form == BALLOT else BOTS["naive"](decision, seed)


class _Avalon(Avalon):
    """One policy takes every seat, because TRL trains only one."""

    bots: Mapping[str, Bot] = {"naysayer": _naysayer}
    reference_bot = "naysayer"

    def __init__(self, workload: Workload) -> None:
        super().__init__(view=workload.view, players=workload.players)
        self.policies = dict.fromkeys(self.policies, POLICY)
        if workload.talk:
            self.render = partial(_with_talk, workload.talk)

    def begin(self, deal: Deal, seed: int) -> AvalonState:
        return _AvalonState(self, deal, seed)


def random_words(rng: Random, count: int) -> str:
    return " ".join(rng.choices(WORDS.split(), k=count))


def _with_talk(words: int, known: Knowledge) -> Messages:
    messages = transcript.render(known)
    for index, message in enumerate(messages):
        if message["role"] == "user":
            message["content"] = f"{random_words(Random(index), words)}. {message['content']}"
    return messages


class _ConversationState(State):
    game: "_Conversation"

    def __init__(self, game: "_Conversation", opening: Messages, seed: int) -> None:
        super().__init__(game, ["speaker"])
        self._messages, self._seed, self._rng = opening, seed, Random(seed)
        longest = game.workload.sampled
        self._form = Text(self._rng.randint(1, longest) if game.workload.mixed else longest)
        self._observe()

    def _observe(self) -> None:
        if self.game.workload.observed:
            self._messages = [
                *self._messages,
                {"role": "user", "content": random_words(self._rng, self.game.words_a_turn)},
            ]

    def ask(self) -> Sequence[Decision]:
        return [Decision(0, "speaker", self._form, self._messages, list)]

    def read(self, decision: Decision, reply: str) -> str:
        return reply

    def advance(self, moves: Mapping[int, str | None]) -> None:
        self._messages = [*self._messages, {"role": "assistant", "content": moves[0] or ""}]
        self._observe()
        if self.answered[0] == self.game.workload.turns:
            self.ending = Ending("done")

    def payoffs(self) -> Sequence[float]:
        return _noise(self._seed, 1)


class _Conversation(Game):
    """Random words, so many that the token counts come out right with the chat template's own tokens included."""

    name = "conversation"
    seats = 1
    policies: Mapping[str, str] = {"speaker": POLICY}
    payoff_range = (0.0, 1.0)

    def __init__(self, workload: Workload, chat: Any) -> None:
        super().__init__()
        self.workload, self.max_turns = workload, workload.turns
        opening = [{"role": role, "content": "the"} for role in ("system", "user")]
        turn = [{"role": role, "content": "the"} for role in ("assistant", "user")]
        first, second = len(chat.prompt(opening)), len(chat.prompt(opening + turn))
        self.words_a_turn = max(1, workload.observed - (second - first - 2)) if workload.observed else 0
        self._opening_words = max(2, workload.shared + workload.observed - (first - 2) - self.words_a_turn)

    def deal(self, rng: Random, split: Split) -> Messages:
        if self.workload.observed:
            return [{"role": "system", "content": random_words(rng, self._opening_words)}]
        half = self._opening_words // 2
        sizes = {"system": half, "user": self._opening_words - half}
        return [{"role": role, "content": random_words(rng, size)} for role, size in sizes.items()]

    def begin(self, deal: Messages, seed: int) -> State:
        return _ConversationState(self, deal, seed)
