from selfplay.games.textarena.game import TextArena, TextArenaOptions, TextArenaState

GAME = TextArena

__all__ = ["GAME", "TextArena", "TextArenaOptions", "TextArenaState"]
