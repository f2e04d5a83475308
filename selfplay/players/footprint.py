"""Estimates how many tokens of the KV cache a match takes."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from selfplay.arena.arena import turns_played
from selfplay.arena.seating import deal_matches
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Ids, Reply
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.tools import Tools
from selfplay.lm.model import LanguageModel
from selfplay.lm.tree import PrefixTree
from selfplay.players.bot import BotPlayer
from selfplay.support.errors import SelfplayError

_MATCHES = 8


class _RenderingBot(BotPlayer):
    """Renders its prompts during the match, so that an error in one names the match."""

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        return super().answer([decision for decision in decisions if decision.messages is not None], seeds)


def tokens_per_match(game: Game, model: LanguageModel, settings: SamplingConfig) -> int:
    """Count the distinct tokens that one more match adds, judged from a few matches of random play."""
    game = game.without_effects()
    lineup = dict.fromkeys(game.policy_names, _RenderingBot(game, "random"))
    matches = turns_played(deal_matches(game, lineup, game.any_split, 0, 2 * _MATCHES))
    decisions = [[decision for decision, _ in turns] for turns in matches]
    reasoning = settings.reasoning_tokens > 0

    def prompt(decision: Decision) -> Ids:
        tools = decision.form.text if isinstance(decision.form, Tools) else None
        with suppress(SelfplayError) if game.runs_a_program else nullcontext():  # which fails only that request
            return model.chat.prompt(decision.messages, reasoning, tools)
        return (0,)

    prompts = [list(map(prompt, match)) for match in decisions]
    half, whole = (len(PrefixTree([row for rows in part for row in rows])) for part in (prompts[:_MATCHES], prompts))
    forms = [decision.form for match in decisions[_MATCHES:] for decision in match]
    open_ended = [form for form in forms if not (settings.constrained and isinstance(form, Choice))]
    generated = len(forms) * settings.reasoning_tokens + len(open_ended) * settings.max_tokens
    return (whole - half + generated) // _MATCHES + 1
