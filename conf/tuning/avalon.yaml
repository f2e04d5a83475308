# Measured with version 1 of the game.
algorithm:
  # Most decisions barely affect the result. In a step of few matches, Adam turns their noise into drift unless held tightly.
  learning_rate: 3e-5
  kl: 0.2
schedule: {steps: 2, groups: 2, group_size: 4}
league: {latest: 1, bots: 1}
warm_start: {max_steps: 40, matches: 1, check_matches: 4}
evaluation: {games: 16, validation_games: 0}

when:
  env.view=brief:  # briefs repeat, so a thousand matches cost about as many tokens as one transcript
    algorithm: {learning_rate: 1.2e-4, kl: 0.02}
    schedule: {steps: 5, groups: 48, group_size: 8}
    league: {bots: 3}
    warm_start:
      max_steps: 150
      matches: 64
      review: 0.4
      smoothing: 0.1  # or Evil never tries a vote or a card that the bot would not
      target_kl: 0.05  # reward ends at the same win rates as after twice the steps
      check_matches: 400
    evaluation: {games: 1000, validation_games: 250}

  algorithm=dagger:
    algorithm: {learning_rate: 1e-3, betas: [0.9, 0.99]}
    schedule: {steps: 10, groups: 2, group_size: 1}
    league: {latest: 0, bots: 1}
    warm_start: {max_steps: 0}

  algorithm=dagger env.view=brief:
    schedule: {groups: 32}

  algorithm=lookahead:  # playouts give each match hundreds of times the signal, so a few matches do, with no imitation
    algorithm:
      learning_rate: 5e-4
      betas: [0.8, 0.99]
      playouts: 8
      budget: 2000
      retention: 0.95
      anneal: {steps: 55, learning_rate: 0.4}
    schedule: {steps: 11, groups: 3, group_size: 1}
    league: {latest: 0, bots: 1}  # an untrained rival would never let Good reach the shot
    warm_start: {max_steps: 0}
