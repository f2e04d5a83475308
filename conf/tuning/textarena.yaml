# Not measured.
# Prompts from elsewhere seldom repeat, so steps are small.
algorithm: {learning_rate: 1e-4}
schedule: {groups: 8, group_size: 4}
evaluation: {games: 100, validation_games: 0}
