"""Exposes the games to TRL, Gymnasium and OpenEnv. Other frameworks' games come in through `selfplay.games`."""
