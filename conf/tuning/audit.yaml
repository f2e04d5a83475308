# Not measured.
rounds: 1
algorithm: {learning_rate: 1e-4, betas: [0.8, 0.99]}
schedule: {steps: 20, groups: 8, group_size: 4}
warm_start: {max_steps: 20, matches: 8, check_every: 20, check_matches: 8}
evaluation: {against: initial, both_ways: false, games: 200, validation_games: 50}
