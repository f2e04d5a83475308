# @package _global_
# RecallTrace with JSON actions, on Qwen3-4B and one 80 GB GPU, which a vLLM server and the trainer share.
# Not run.
defaults:
  - override /env: recalltrace
  - override /model: qwen3_4b
  - override /sampler: vllm

env:
  view: transcript

rounds: 10

sampling:
  max_tokens: 128

algorithm:
  learning_rate: 2e-5

tuning:
  when:
    algorithm=grpo,rloo,reinforce,ppo:
      algorithm: {kl: 0.02}

schedule:
  steps: 10
  groups: 8
  group_size: 8

warm_start:
  max_steps: 100
  matches: 4
  learning_rate: 2e-4
  check_matches: 16

evaluation:
  games: 400
  validation_games: 100
  budget: 0.25
