from selfplay.games.conversation.game import Conversation

GAME = Conversation
