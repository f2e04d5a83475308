from selfplay.games.injection.game import Injection

GAME = Injection
