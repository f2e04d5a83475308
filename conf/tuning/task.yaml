# Measured with version 2 of the game.
rounds: 3
schedule: {steps: 10, groups: 4, group_size: 8}
evaluation: {against: rivals, both_ways: false, games: 200, validation_games: 50}
