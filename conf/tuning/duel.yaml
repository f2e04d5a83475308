# Not measured.
rounds: 1
algorithm: {learning_rate: 1e-4, kl: 0.01}
schedule: {steps: 20, groups: 4, group_size: 4}
warm_start: {matches: 16, check_every: 16, check_matches: 16}
evaluation: {against: initial, both_ways: false, games: 200, validation_games: 50}

when:
  env.data=null:  # the seed attacks are about the shop's password
    warm_start: {max_steps: 16}
