"""The game interface: games, states, decisions, reply forms, episodes, players and plug-ins. Imports no torch."""
