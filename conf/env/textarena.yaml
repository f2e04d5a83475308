# @package _global_
# Any of TextArena's games, which needs the `textarena` extra.
env:
  name: textarena
  id: KuhnPoker-v0-train
  players: 2
  options: {}  # for the game itself, as in +env.options.max_rounds=1
  listed_moves: true  # where the game lists the legal moves, a reply is one of them
  max_turns: 500

players: {player: null, seat0: null, seat1: null}  # add a role with +, as in +players.mafia=random
