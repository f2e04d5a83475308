# @package _global_
# The user answers every edit of a menu, and the mutator is trained on all of them. Short rounds keep it up with the user.
# Measured with version 2 of the game.
defaults:
  - override /env: mutation

rounds: 6

env:
  level: 0
  attempts: 32

schedule:
  phases:
    - {learners: [mutator], steps: 4, groups: 8, group_size: 1}
    - {learners: [user], steps: 15, groups: 16, group_size: 2}

policies:
  mutator:
    algorithm: {name: lookahead, playout_player: self, playouts: 1, learning_rate: 3e-4, entropy: 0.0}

evaluation:
  budget: 1e-6  # only the start, the warm start and the last round
