from selfplay.games.agent.game import AgentGame

GAME = AgentGame
