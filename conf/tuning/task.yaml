# Measured with version 2 of the game.
rounds: 3
schedule: {steps: 10, groups: 4, group_size: 8}
evaluation: {against: rivals, both_ways: false, games: 200, validation_games: 50}

when:
  model.name=ibm-granite/granite-4.0-350m:
    algorithm: {learning_rate: 2e-5}  # one step at the general rate derails its calls
