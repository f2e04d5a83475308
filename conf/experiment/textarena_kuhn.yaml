# @package _global_
# TextArena's three-hand Kuhn poker, against its random player.
# Not measured.
defaults:
  - override /env: textarena
  - override /schedule: fixed

rounds: 1

algorithm:
  learning_rate: 3e-4
  entropy: 0.3  # without it, exploring ends as soon as folding does

schedule:
  steps: 16

evaluation:
  games: 300
  both_ways: false
