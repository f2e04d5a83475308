"""The built-in games, each of which exports its class as `GAME`."""

from typing import Any

from selfplay.core.game import Game
from selfplay.core.plugins import blaming, load_class, plugin_names
from selfplay.support.errors import SelfplayError

_DECLARED = ("name", "seats", "policies", "payoff_range", "max_turns")


def game_names() -> list[str]:
    return plugin_names(__name__)


def make_game(name: str, **options: Any) -> Game:
    """Build a game, with keyword options as in `conf/env/`. A user's is named as `file.py` or `file.py:Class`."""
    game_type = load_class(__name__, name, "game", Game)  # type: ignore[type-abstract]
    with blaming(name):
        game = game_type(**options)
    if missing := [fact for fact in _DECLARED if not hasattr(game, fact)]:
        raise SelfplayError(f"the game in {name} must declare {', '.join(missing)}")
    game.ablation.check("prompts", [*game.policies, *game.policy_names])
    return game
