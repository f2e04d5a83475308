# Measured with version 1 of the game.
# Briefs repeat, so a step of hundreds of matches costs fewer tokens than one transcript.
when:
  env.view=brief:
    rounds: 3
    # From reward alone the investigator learns to stop at once, which pays better than holding lots at random.
    warm_start: {max_steps: 30, matches: 32, smoothing: 0.1, check_matches: 32}
    algorithm:
      learning_rate: 1.5e-4
      entropy: 0.08  # so that it keeps trying lab tests on weak readings, which the bot never does
      anneal: {steps: 45, entropy: 0.4, learning_rate: 0.25}  # at a constant rate, greedy play flips between rounds
    schedule: {steps: 15, groups: 64, group_size: 8}
    league: {bots: 3}  # or the adversary leaves each weakness as soon as the investigator has mended it
    evaluation: {games: 1000, validation_games: 200}

  env.view=brief model.name=tabular:  # these rules begin as a script, and explore in their own way
    rounds: 5
    warm_start: {max_steps: 0}
    schedule: {steps: 20, groups: 32}
    league: {bots: 0}
    evaluation: {games: 500}

  env.view=transcript:
    algorithm:
      learning_rate: 1e-4
      anneal: {steps: 100, entropy: 0.25}
    schedule: {steps: 1, groups: 1, group_size: 4}
    warm_start: {max_steps: 60, matches: 1, check_matches: 2}
    evaluation: {games: 8, validation_games: 0}
