# @package _global_
rounds: 1

sampling:
  max_tokens: 12

algorithm:
  learning_rate: 3e-4

schedule:
  steps: 20
  groups: 8
  group_size: 4

warm_start:
  max_steps: 15
  matches: 8
  check_every: 15
  check_matches: 8

evaluation:
  against: rivals
  both_ways: false
  games: 200
  validation_games: 0
