algorithm:
  learning_rate: 1e-4
  anneal: {steps: 100, entropy: 0.25}
warm_start: {matches: 1, check_matches: 2}

when:
  env.view=brief:  # briefs repeat, so the model can learn them from reward alone
    # Stopping at once pays better than holding lots at random, and without this bonus nothing else is ever tried.
    algorithm: {entropy: 0.4}
    schedule: {steps: 20, groups: 32, group_size: 8}
    evaluation: {games: 500, validation_games: 200}

  env.view=transcript:  # JSON actions need a warm start
    schedule: {steps: 1, groups: 1, group_size: 4}
    warm_start: {max_steps: 60}
    evaluation: {games: 8, validation_games: 0}
