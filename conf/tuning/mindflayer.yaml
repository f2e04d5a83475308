# Measured with version 2 of the game.
algorithm:
  learning_rate: 1e-4
  anneal: {steps: 60, entropy: 0.2}
league: {latest: 1, bots: 1}
curriculum: {bar: 0.3, metric: survival}
warm_start: {matches: 2, check_matches: 4}
policies:
  investigator:
    league: {bots: 3}  # a learning Flayer has tells; if most can be caught by those, weighing the records stops paying

when:
  env.view=brief:
    rounds: 3
    warm_start: {max_steps: 30, matches: 32, smoothing: 0.1, check_matches: 32}  # from reward alone the Flayer stalls early
    algorithm:
      entropy: 0.01
      anneal: {steps: 18, entropy: 1.0, learning_rate: 0.3}
    schedule: {steps: 6, groups: 48, group_size: 8}
    league: {bots: 3}
    evaluation: {games: 1000, validation_games: 200}
    policies:
      investigator:
        algorithm: {entropy: 0}  # few of its verdicts decide a match, so even a small bonus outweighs its reward

  env.view=transcript:  # free speech needs a warm start
    rounds: 2
    schedule: {steps: 4, groups: 2, group_size: 4}
    warm_start: {max_steps: 40}
    evaluation: {games: 16, validation_games: 0}
