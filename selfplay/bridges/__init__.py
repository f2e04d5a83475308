"""The games for other frameworks' trainers. TextArena's and OpenEnv's games come in through `selfplay.games`."""
