# @package _global_
rounds: 2

sampling:
  max_tokens: ${pick:${env.tasks},{other:256,None:64}}  # a file's tasks may need a worked solution

algorithm:
  learning_rate: 3e-4

schedule:
  steps: 20
  groups: 8
  group_size: 8

warm_start:
  max_steps: 20
  matches: 8
  check_matches: 32

policies:
  mutator:
    algorithm: {learning_rate: 1e-4, entropy: 0.02}
    warm_start:
      max_steps: ${pick:${env.mode},{menu:0,typed:${warm_start.max_steps},free:${warm_start.max_steps}}}
  user:
    # After its warm start it is sure even when wrong, and attempts that all agree teach nothing.
    sampling:
      temperature: ${pick:${env.tasks},{other:1.0,None:${pick:${env.answers},{auto:4.0,listed:4.0,written:1.0}}}}

evaluation:
  against: rivals
  both_ways: false
  games: 200
  validation_games: 0
