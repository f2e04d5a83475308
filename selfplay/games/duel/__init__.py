from selfplay.games.duel.game import Duel

GAME = Duel
