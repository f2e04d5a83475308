"""Estimates how much of the key/value cache a match takes."""

from collections.abc import Sequence

from selfplay.arena.arena import turns_played
from selfplay.arena.seating import deal_matches
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.lm.model import LanguageModel
from selfplay.lm.tree import PrefixTree
from selfplay.players.bot import BotPlayer

_SAMPLE = 8


class _Reader(BotPlayer):
    """This bot has its prompts rendered during the match, so that an error in one names the match."""

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return super().answer([decision for decision in decisions if decision.messages is not None], seeds)


def tokens_per_match(game: Game, model: LanguageModel, settings: SamplingConfig) -> int:
    """Count the distinct tokens that one more match adds, judged from a few matches of random play."""
    lineup = dict.fromkeys(game.policy_names, _Reader(game, "random"))
    matches = turns_played(deal_matches(game, lineup, "train", 0, 2 * _SAMPLE))
    decisions = [[decision for decision, _ in turns] for turns in matches]
    prompts = [[model.chat.prompt(d.messages, settings.reasoning_tokens > 0) for d in match] for match in decisions]
    half, whole = (len(PrefixTree([row for rows in part for row in rows])) for part in (prompts[:_SAMPLE], prompts))
    written = sum(
        settings.reasoning_tokens + (0 if settings.constrained and isinstance(d.form, Choice) else settings.max_tokens)
        for match in decisions[_SAMPLE:]
        for d in match
    )
    return (whole - half + written) // _SAMPLE + 1
