from selfplay.games.avalon.game import Avalon

GAME = Avalon
