from selfplay.games.kuhn.game import Kuhn

GAME = Kuhn
