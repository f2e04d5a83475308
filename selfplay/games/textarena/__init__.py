from selfplay.games.textarena.game import TextArena

GAME = TextArena
