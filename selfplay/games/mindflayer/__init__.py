from selfplay.games.mindflayer.game import MindFlayer

GAME = MindFlayer
