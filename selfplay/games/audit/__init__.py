from selfplay.games.audit.game import Audit

GAME = Audit
