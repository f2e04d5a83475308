"""The record of a match: sampled tokens for training, replies as text, and the interface of a player."""

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol

from selfplay.core.decision import Decision
from selfplay.core.state import CONTEXT_LIMIT, Ending, Event, Source, State
from selfplay.core.tools import Tools, Utterance

Ids = tuple[int, ...]


class TokenSet(Enum):
    """Sets of allowed tokens that are too large to list."""

    TEXT = "text"  # no control token but the end of the turn
    REASONING = "reasoning"  # no control token but the end of reasoning
    ANY = "any"  # the whole vocabulary


Allowed = Ids | TokenSet | bytes
"""Bytes hold a bit for each token of the vocabulary."""

NOBODY = ""
"""The player of a seat that took no part."""


class SampledToken(NamedTuple):
    """A token that was sampled, not forced by the grammar. `offset` is its index in the reply."""

    offset: int
    allowed: Allowed
    logprob: float


class Trace(NamedTuple):
    """A prompt and its completion as token ids, exactly as sampled: the unit of training."""

    prompt: Ids
    reply: Ids
    sampled: tuple[SampledToken, ...]
    temperature: float
    version: str = ""
    cut: bool = False
    """Whether the completion reached its token limit and was closed by force."""
    answer_start: int = 0
    """Where private reasoning ends in `reply`."""
    option_logprobs: tuple[tuple[float, ...], ...] = ()
    """For each sampled token of a choice, the log-probabilities of all allowed tokens."""


class Reply(NamedTuple):
    text: str
    trace: Trace | None = None
    reasoning: str = ""
    failure: str = ""
    """Why the player could not answer at all. The match is then discarded."""
    probabilities: tuple[tuple[tuple[str, ...], float], ...] = ()
    """The probability of each option. Options that branch off the sampled tokens together share one."""
    overlong: bool = False
    """The prompt exceeds the model's context, so the match is truncated instead of discarded."""
    cut: bool = False
    """The reply reached its token limit."""
    whole: str = ""
    """The full completion with its reasoning and tags, if the model reasoned."""
    refused: bool = False
    """The failure is that of the decision, whose messages or form the player cannot take."""

    @property
    def ending(self) -> Ending | None:
        """Return how the match ends, if this reply is a failure."""
        if not self.failure:
            return None
        return CONTEXT_LIMIT if self.overlong else Ending("player_failed", "discarded")


class Player(Protocol):
    """Answers a batch of decisions, each with its own sampling seed."""

    @property
    def name(self) -> str: ...

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]: ...


class Student(Player, Protocol):
    """A player that can be trained towards replies that it did not give."""

    def trace_of(self, decision: Decision, reply: str) -> Trace:
        """Return the trace that it would have left had it given this legal reply."""

    def option_probabilities(self, decisions: Sequence[Decision]) -> list[list[float]] | None: ...


class Origin(NamedTuple):
    """What is needed to replay a match, or to branch from any of its turns."""

    begin: Callable[[], State]
    players: Sequence[Player]


class Turn(NamedTuple):
    decision: Decision
    reply: Reply

    @property
    def said(self) -> Utterance:
        """Split the reply into its text and its calls. Where no tools are offered, all of it is text."""
        return Utterance.of(self.reply.text) if isinstance(self.decision.form, Tools) else Utterance(self.reply.text)

    @property
    def hit_the_limit(self) -> bool:
        """Whether `sampling` cut the reply. A form's own limit is a game rule, if the reply got that far."""
        own_limit, trace = getattr(self.decision.form, "max_tokens", None), self.reply.trace
        if not (self.reply.cut and own_limit):
            return self.reply.cut
        return trace is not None and len(trace.reply) - trace.answer_start - 1 < own_limit


@dataclass
class Episode:
    """A finished match. Sequences but `turns` and `earned` are indexed by seat."""

    seed: int
    group: int
    roles: tuple[str, ...]
    players: tuple[str, ...]
    turns: list[Turn]
    returns: list[float]
    metrics: list[dict[str, float]]
    unreadable: list[int]
    ending: Ending
    earned: Sequence[float] = ()
    """In a game with per-turn rewards, the acting seat's cumulative reward before each turn."""
    peers: Sequence[Hashable] = ()
    details: dict[str, Any] = field(default_factory=dict)
    advantages: dict[int, float] = field(default_factory=dict)
    """By turn index, once the algorithm has assigned credit."""
    case: str | None = None
    """The id of the dataset row, in a game that has rows."""
    origin: Origin | None = field(default=None, compare=False, repr=False)
    events: Sequence[Event] = ()
    unreadable_turns: Sequence[int] = ()
    failure: str = ""
    """Why the reward function failed on this match, which then got the lowest reward."""
    source: Source | None = field(default=None, compare=False, repr=False)

    @property
    def counts(self) -> bool:
        return self.ending.counts

    def seats_of(self, player: str) -> list[int]:
        return [seat for seat, name in enumerate(self.players) if name == player]

    def hit_the_limit(self, seats: Sequence[int]) -> bool:
        """Whether a reply of these seats reached `sampling`'s token limit."""
        return any(turn.hit_the_limit for turn in self.turns if turn.decision.seat in seats)

    def to_json(self) -> dict[str, Any]:
        forms = (decision.form for decision, _ in self.turns)
        offers = list(dict.fromkeys(form.text for form in forms if isinstance(form, Tools)))
        return {
            "seed": self.seed,
            **({} if self.case is None else {"case": self.case}),
            "roles": list(self.roles),
            "players": list(self.players),
            "rewards": self.returns,
            "unreadable": self.unreadable,
            "ending": self.ending._asdict(),
            **({"failure": self.failure} if self.failure else {}),
            "metrics": self.metrics,
            "details": self.details,
            **({"tools": list(map(json.loads, offers))} if offers else {}),
            "turns": [
                _turn_json(turn, self.advantages.get(index), index in self.unreadable_turns, offers)
                for index, turn in enumerate(self.turns)
            ],
            **({"events": list(map(_event_json, self.events))} if self.events else {}),
        }


def _event_json(event: Event) -> dict[str, Any]:
    return {key: value for key, value in event._asdict().items() if value != Event._field_defaults.get(key)}


def _turn_json(turn: Turn, advantage: float | None, unreadable: bool, offers: Sequence[str]) -> dict[str, Any]:
    """`offers` are the match's lists of tools, of which a turn only names one."""
    (decision, reply), said = turn, turn.said
    record: dict[str, Any] = {
        "seat": decision.seat,
        "role": decision.role,
        "messages": decision.messages,
        "options": getattr(decision.form, "options", None),
        "reply": said.content,
        **({"tool_calls": [call._asdict() for call in said.calls]} if said.calls else {}),
        **({"tools": offers.index(decision.form.text)} if isinstance(decision.form, Tools) else {}),
    }
    extras: dict[str, Any] = {"reasoning": reply.reasoning, "failure": reply.failure, "chances": reply.probabilities}
    extras |= {"unreadable": unreadable, "cut": reply.cut and not reply.trace}  # a trace says so itself
    record |= {key: value for key, value in extras.items() if value}
    if advantage is not None:
        record["advantage"] = advantage
    if trace := reply.trace:
        record["tokens"] = {
            "prompt_ids": trace.prompt,
            "reply_ids": trace.reply,
            "temperature": trace.temperature,
            "version": trace.version,
            "cut": trace.cut,
            "draws": [
                {"offset": offset, "allowed": _allowed_json(allowed), "logprob": logprob}
                for offset, allowed, logprob in trace.sampled
            ],
        }
    return record


def _allowed_json(allowed: Allowed) -> Ids | str:
    if isinstance(allowed, TokenSet):
        return allowed.value
    return "schema" if isinstance(allowed, bytes) else allowed
