"""A game's scripted bot as a player."""

from collections.abc import Sequence

from selfplay.core.bots import MixedBot
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.game import Game


class BotPlayer:
    def __init__(self, game: Game, name: str) -> None:
        self.name = name
        self._bot = game.bot(name)

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self._bot(decision, seed)) for decision, seed in zip(decisions, seeds, strict=True)]

    def option_probabilities(self, decisions: Sequence[Decision]) -> list[Sequence[float]] | None:
        if not isinstance(self._bot, MixedBot):
            return None
        return [self._bot.probabilities(decision) for decision in decisions]


def bots_in_all_seats(game: Game, name: str | None = None) -> dict[str, BotPlayer]:
    return dict.fromkeys(game.policy_names, BotPlayer(game, name or game.reference_bot))
