# Not measured.
algorithm:
  betas: [0.0, 0.99]
  entropy: 0.1
  anneal: {steps: 180, learning_rate: 0.1, entropy: 0.25}
schedule: {steps: 36, groups: 120, group_size: 16}
evaluation: {games: 200, validation_games: 0, both_ways: false}  # the headline is exact
