"""How a policy in training does against the game's reference bot."""

from collections.abc import Callable

from selfplay.config import EvaluationConfig
from selfplay.core.episode import Player
from selfplay.evaluation.matches import Estimates, Evaluator, Subjects, against_bot
from selfplay.players.bot import BotPlayer


def against_reference(
    evaluator: Evaluator, policy: str, player_for: Callable[[bool], Player], settings: EvaluationConfig
) -> Estimates:
    """Test figures, and the validation figure by which the best round is chosen."""
    game = evaluator.game
    bot = BotPlayer(game, game.reference_bot)
    subject: Subjects = {policy: lambda episode: episode.seats_of(policy)}

    def lineups(greedy: bool) -> list:
        return against_bot(game, policy, player_for(greedy), bot)

    estimates = evaluator.exact(dict.fromkeys(game.policy_names, player_for(False)))
    estimates |= evaluator.both_ways(lineups, subject, settings.games)[policy]
    own_way = lineups(game.headline_play == "greedy")
    validation = evaluator.contest(own_way, subject, settings.validation_games, "validation")[policy]
    for metric in sorted(validation.keys() & {game.headline, "return"}):
        estimates[f"validation_{metric}"] = validation[metric]
    return estimates


def baseline(evaluator: Evaluator, policy: str, settings: EvaluationConfig) -> Estimates:
    """The headline figure of the reference bot in the policy's place."""
    game = evaluator.game
    bot, stand_in = BotPlayer(game, game.reference_bot), BotPlayer(game, game.reference_bot)
    stand_in.name = policy
    subject: Subjects = {policy: lambda episode: episode.seats_of(policy)}
    estimates = evaluator.exact(dict.fromkeys(game.policy_names, bot))
    estimates |= evaluator.contest(against_bot(game, policy, stand_in, bot), subject, settings.games)[policy]
    return {f"bot_{game.headline}": estimates[game.headline]} if game.headline in estimates else {}


def validation_score(estimates: Estimates) -> float | None:
    """Higher is better. Exploitability is exact, so it needs no validation matches."""
    if "exploitability" in estimates:
        return -estimates["exploitability"].mean
    return estimates["validation_return"].mean if "validation_return" in estimates else None
