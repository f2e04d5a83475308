from selfplay.games.mutation.game import Mutation

GAME = Mutation
