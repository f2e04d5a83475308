# @package _global_
rounds: 2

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
    # The temperature spreads its listed answers, and the bonus keeps reward from sharpening them again.
    sampling:
      temperature: >-
        ${pick:${env.tasks},{other:1.0,None:${pick:${env.answers},{written:1.0,
        auto:${pick:${sampler.name},{local:4.0,vllm:2.0}},
        listed:${pick:${sampler.name},{local:4.0,vllm:2.0}}}}}}
    algorithm:
      entropy: ${pick:${env.tasks},{other:0.0,None:${pick:${env.answers},{auto:0.2,listed:0.2,written:0.0}}}}

evaluation:
  against: initial
  both_ways: false
  games: 200
  validation_games: 50
