# @package _global_
# For `model=mlp algo=ppo`. A language model pays about 8,000 tokens for each match, so it gets few.
rounds: ${pick:${model.name},{other:1,mlp:4}}

algorithm:
  learning_rate: ${pick:${model.name},{other:1e-4,mlp:3e-3}}
  betas: [0.9, 0.999]
  normalisation: dapo  # by decision, or long matches would swamp the gradient's clip
  epochs: ${pick:${model.name},{other:1,mlp:10}}
  entropy: 0.01

schedule:
  steps: ${pick:${model.name},{other:4,mlp:28}}
  groups: 2
  group_size: 2

evaluation:
  games: ${pick:${model.name},{other:2,mlp:50}}
  validation_games: ${pick:${model.name},{other:0,mlp:20}}
