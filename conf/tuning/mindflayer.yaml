# @package _global_
# Briefs repeat, so the model can learn them from reward alone. Free speech needs a warm start.
rounds: ${pick:${env.view},{brief:6,transcript:2}}

algorithm:
  learning_rate: 1e-4
  entropy: ${pick:${env.view},{brief:0.05,transcript:0}}
  anneal: {steps: 60, entropy: 0.2}

schedule:
  steps: ${pick:${env.view},{brief:15,transcript:4}}
  groups: ${pick:${env.view},{brief:32,transcript:2}}
  group_size: ${pick:${env.view},{brief:8,transcript:4}}

policies:
  investigator:
    # Few of its verdicts decide a match, so its gradient is faint.
    algorithm:
      learning_rate: ${pick:${env.view},{brief:4e-4,transcript:${algorithm.learning_rate}}}
    # A learning Flayer has tells. If most can be caught by those, weighing the records stops paying.
    league: {bots: 3}

league:
  latest: 1
  bots: 1

curriculum:
  bar: 0.3
  metric: survival

warm_start:
  max_steps: ${pick:${env.view},{brief:0,transcript:40}}
  matches: 2
  check_matches: 4

evaluation:
  games: ${pick:${env.view},{brief:500,transcript:16}}
  validation_games: ${pick:${env.view},{brief:200,transcript:0}}
