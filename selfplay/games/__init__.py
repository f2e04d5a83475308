"""The built-in games. Each package here exports its class as `GAME`."""

from typing import Any

from selfplay.core.game import Game
from selfplay.core.plugins import load_plugin, plugin_names


def game_names() -> list[str]:
    return plugin_names(__name__)


def make_game(name: str, **options: Any) -> Game:
    """Build a game, with keyword options as in `conf/env/`."""
    return load_plugin(__name__, name, "game")(**options)
