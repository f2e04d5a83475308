# Not measured.
# Every case is new text, about 200 tokens of it, so there are few matches and imitation does most of the work.
rounds: 2
algorithm: {learning_rate: 1e-4}
schedule: {steps: 8, groups: 5, group_size: 6}
warm_start: {max_steps: 100, matches: 4, learning_rate: 7e-4, check_every: 20, check_matches: 10}
evaluation: {games: 200, validation_games: 0, both_ways: false}
