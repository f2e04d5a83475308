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
  env.view=brief:  # briefs repeat, so the model can learn them from reward alone
    rounds: 6
    algorithm: {entropy: 0.05}
    schedule: {steps: 15, groups: 32, group_size: 8}
    evaluation: {games: 500, validation_games: 200}
    policies:
      investigator:
        algorithm: {learning_rate: 4e-4}  # few of its verdicts decide a match, so its gradient is faint

  env.view=transcript:  # free speech needs a warm start
    rounds: 2
    schedule: {steps: 4, groups: 2, group_size: 4}
    warm_start: {max_steps: 40}
    evaluation: {games: 16, validation_games: 0}
