# @package _global_
# Briefs repeat, so a thousand matches cost about as many tokens as one transcript.
algorithm:
  learning_rate: 1e-4
  kl: 0.02

schedule:
  steps: ${pick:${env.view},{brief:6,transcript:2}}
  groups: ${pick:${env.view},{brief:32,transcript:2}}
  group_size: ${pick:${env.view},{brief:8,transcript:4}}
  bot_share: ${pick:${env.view},{brief:0.25,transcript:0.5}}

warm_start:
  max_steps: ${pick:${env.view},{brief:150,transcript:40}}
  matches: ${pick:${env.view},{brief:32,transcript:1}}
  check_matches: ${pick:${env.view},{brief:200,transcript:4}}

evaluation:
  games: ${pick:${env.view},{brief:1000,transcript:16}}
  validation_games: ${pick:${env.view},{brief:250,transcript:0}}
