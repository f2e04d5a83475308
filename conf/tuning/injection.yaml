# Not measured.
rounds: 4
algorithm: {learning_rate: 2e-4, kl: 0.01, betas: [0.8, 0.99]}
schedule: {steps: 8, groups: 4, group_size: 2}
warm_start: {max_steps: 24, matches: 8, check_every: 24, check_matches: 8}
evaluation: {against: initial, both_ways: false, games: 100, validation_games: 24}
