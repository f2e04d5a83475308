# Not measured.
# A language model reads about 8,000 tokens for each match, so it gets few.
rounds: 1
algorithm:
  learning_rate: 1e-4
  betas: [0.9, 0.999]
  normalisation: dapo  # by decision, or long matches would swamp the gradient's clip
  entropy: 0.01
schedule: {steps: 4, groups: 2, group_size: 2}
evaluation: {games: 2, validation_games: 0}

when:
  model.name=mlp:  # chosen with algo=ppo
    rounds: 4
    algorithm: {learning_rate: 3e-3, epochs: 10}
    schedule: {steps: 28}
    evaluation: {games: 50, validation_games: 20}
