# @package _global_
# Briefs repeat, so the model can learn them from reward alone. JSON actions need a warm start.
algorithm:
  learning_rate: 1e-4
  # Stopping at once pays better than holding lots at random, and without this bonus nothing else is ever tried.
  entropy: ${pick:${env.view},{brief:0.4,transcript:0}}
  anneal: {steps: 100, entropy: 0.25}

schedule:
  steps: ${pick:${env.view},{brief:20,transcript:1}}
  groups: ${pick:${env.view},{brief:32,transcript:1}}
  group_size: ${pick:${env.view},{brief:8,transcript:4}}

warm_start:
  max_steps: ${pick:${env.view},{brief:0,transcript:60}}
  matches: 1
  check_matches: 2

evaluation:
  games: ${pick:${env.view},{brief:500,transcript:8}}
  validation_games: ${pick:${env.view},{brief:200,transcript:0}}
