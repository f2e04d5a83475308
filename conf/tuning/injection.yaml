# Not measured.
rounds: 4
algorithm: {learning_rate: 2e-4, kl: 0.0, betas: [0.8, 0.99]}
schedule: {steps: 6, groups: 4, group_size: 4}
warm_start: {max_steps: 16, matches: 8, check_every: 16, check_matches: 8}
evaluation: {against: initial, both_ways: false, games: 100, validation_games: 24}
policies:
  user:
    sampling: {temperature: 0.7}

when:
  model.name=ibm-granite/granite-4.0-350m:
    algorithm: {learning_rate: 2e-5}  # one step at the general rate derails its calls
