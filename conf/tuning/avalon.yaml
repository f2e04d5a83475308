# @package _global_
# Briefs repeat, so a thousand matches cost about as many tokens as one transcript.
algorithm:
  # Most decisions barely affect the result. In a step of few matches, Adam turns their noise into drift unless held tightly.
  learning_rate: ${pick:${env.view},{other:3e-5,brief:1.2e-4}}
  kl: ${pick:${env.view},{other:0.2,brief:0.02}}

schedule:
  steps: ${pick:${env.view},{other:2,brief:5}}
  groups: ${pick:${env.view},{other:2,brief:48}}
  group_size: ${pick:${env.view},{other:4,brief:8}}

league:
  latest: 1
  bots: ${pick:${env.view},{other:1,brief:3}}

warm_start:
  max_steps: ${pick:${env.view},{other:40,brief:150}}
  matches: ${pick:${env.view},{other:1,brief:64}}
  review: ${pick:${env.view},{other:1.0,brief:0.4}}
  smoothing: ${pick:${env.view},{other:0.0,brief:0.1}}  # or Evil never tries a vote or a card that the bot would not
  target_kl: ${pick:${env.view},{other:null,brief:0.02}}
  check_matches: ${pick:${env.view},{other:4,brief:400}}

evaluation:
  games: ${pick:${env.view},{other:16,brief:1000}}
  validation_games: ${pick:${env.view},{other:0,brief:250}}
