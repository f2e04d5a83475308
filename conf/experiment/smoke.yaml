# @package _global_
# A few matches and steps of everything, to see that a game and a model run.
# Not measured.
rounds: 1

algorithm:
  eps: 1e-4  # otherwise Adam magnifies rounding, and runs on different machines cannot be compared

schedule:
  steps: 2
  groups: 2
  group_size: 4

league:
  latest: 1
  bots: 1

warm_start:
  max_steps: 2
  matches: 1
  check_matches: 1
  eps: 1e-4

evaluation:
  games: 4
  validation_games: 2
