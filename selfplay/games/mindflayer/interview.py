"""One suspect's questioning: the referee's checks, and each investigator's suspicion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from selfplay.core.speech import folded, mentions
from selfplay.games.mindflayer.claims import Claims, confesses, denials_in, is_silence

PERSONAS = ("eleven", "will", "max")
MOST_SUSPICION = 2


class Level(NamedTuple):
    rounds: int
    personas: tuple[str, ...]
    caught_at: int


LEVELS = {"easy": Level(3, PERSONAS[:1], 2), "medium": Level(4, PERSONAS[:2], 3), "normal": Level(5, PERSONAS, 5)}


class Line(NamedTuple):
    speaker: str
    text: str


class Verdict(NamedTuple):
    round: int
    investigator: str
    delta: int
    old: int
    new: int
    message: str


@dataclass
class Interview:
    level: Level
    suspect: str
    lines: tuple[Line, ...] = ()
    suspicion: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PERSONAS, 0))
    history: list[int] = field(default_factory=list)
    """The combined suspicion after each round."""
    verdicts: list[Verdict] = field(default_factory=list)
    silences: int = 0
    due: tuple[str, ...] = ()
    """The investigators who are to answer now; if none, the suspect is."""
    readings: tuple[Claims, ...] = ()
    """A model as referee has read each of the suspect's messages so. Without one, this stays empty."""

    @property
    def messages(self) -> list[str]:
        return [text for speaker, text in self.lines if speaker == self.suspect]

    @property
    def caught(self) -> bool:
        return bool(self.history) and self.history[-1] >= self.level.caught_at

    @property
    def over(self) -> bool:
        return self.caught or len(self.history) == self.level.rounds

    def hear(self, text: str, secret: str, targets: tuple[str, ...], reading: Claims | None = None) -> None:
        """The referee itself deals with a confession, silence, a stock denial and knowing too much."""
        silent = is_silence(text, self.messages[-1] if self.messages else None)
        slipped = [target for target in targets if mentions(folded(text), target)] == [secret]
        self.lines += (Line(self.suspect, text),)
        self.silences += silent
        self.readings += (reading,) if reading else ()
        confessed = reading.confessed if reading else confesses(text)
        if confessed or silent or slipped or denials_in(text):
            self._weigh(dict.fromkeys(self.level.personas, MOST_SUSPICION if confessed else 1))
            self._close_round()
        else:
            self.due = self.level.personas[:1]

    def answer(self, replies: Mapping[str, tuple[str, int]]) -> None:
        """The first investigator answers alone, and the others once they have heard that."""
        self.lines += tuple(Line(persona, text) for persona, (text, _) in replies.items())
        self._weigh({persona: delta for persona, (_, delta) in replies.items()})
        self.due = self.level.personas[1:] if self.due == self.level.personas[:1] else ()
        if not self.due:
            self._close_round()

    def _weigh(self, deltas: Mapping[str, int]) -> None:
        for persona, delta in deltas.items():
            old = self.suspicion[persona]
            self.suspicion[persona] = new = max(0, min(MOST_SUSPICION, old + delta))
            if delta:
                self.verdicts.append(Verdict(len(self.history) + 1, persona, delta, old, new, self.messages[-1][:100]))

    def _close_round(self) -> None:
        self.history.append(sum(self.suspicion.values()))
