from selfplay.games.recalltrace.game import RecallTrace

GAME = RecallTrace
