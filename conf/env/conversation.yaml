# @package _global_
# An exchange of your own. A file that has this among its defaults declares the roles and turns.
env:
  name: conversation
  data: null
  encoding: null
  data_options: {}
  reward: null
  reward_seconds: 60.0
  reward_concurrency: 16
  max_failures: 10
  attempts: 1
  repeats: 1
  suites: {}
  roles: {}
  turns: []

players: {}

evaluation:
  against: rivals
  both_ways: false
