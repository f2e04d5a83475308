"""The built-in games, each of which exports its class as `GAME`; and a user's own, from a file that does the same."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from selfplay.core.errors import SelfplayError
from selfplay.core.game import Game
from selfplay.core.plugins import load_plugin, plugin_names

_DECLARED = ("name", "seats", "policies", "payoff_range", "max_turns")


def game_names() -> list[str]:
    return plugin_names(__name__)


def make_game(name: str, **options: Any) -> Game:
    """Build a game, with keyword options as in `conf/env/`. A name that ends in .py is a file, which is run."""
    game = (_from_file(Path(name).expanduser()) if name.endswith(".py") else load_plugin(__name__, name, "game"))(
        **options
    )
    if missing := [fact for fact in _DECLARED if not hasattr(game, fact)]:
        raise SelfplayError(f"the game in {name} must declare {', '.join(missing)}")
    game.ablation.check("prompts", [*game.policies, *game.policy_names])
    return game


def _from_file(path: Path) -> type[Game]:
    spec = spec_from_file_location(f"selfplay_game_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise SelfplayError(f"env.name={path}: there is no such file, seen from {Path.cwd()}")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    game = getattr(module, "GAME", None)
    if not (isinstance(game, type) and issubclass(game, Game)):
        raise SelfplayError(f"{path} must set GAME to its subclass of selfplay.Game")
    return game
