# @package _global_
# Avalon against a league: the latest rival, its snapshots and the naive bots.
# Measured with version 1 of the game.
defaults:
  - override /env: avalon

rounds: 5

# The whole, unsmoothed warm start, and cautious rates.
warm_start: {review: 1.0, target_kl: null, smoothing: 0.0}
algorithm: {learning_rate: 3e-5}
tuning:
  when:
    algorithm=grpo,rloo,reinforce,ppo:
      algorithm: {kl: 0.2}

schedule:
  phases:
    - {learners: [good], steps: 5, groups: 64}
    - {learners: [evil], steps: 4, groups: 32}

league:
  latest: 2
  uniform: 0
  prioritised: 1
  bots: 1
  snapshots_per_step: 1

policies:
  good:
    league: {uniform: 1}
