from selfplay.games.alignment.game import Alignment

GAME = Alignment
