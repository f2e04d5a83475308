# @package _global_
# A proposer is paid for tasks that a solver gets right about half of the time.
defaults:
  - conversation
  - _self_

env:
  data: digits.py:row
  split_by: row  # the proposer's prompt is always the same
  attempts: 8
  reward:
    - {name: "digits.py:correct", pays: solver}
    - {name: "digits.py:half_solved", pays: proposer}
  roles:
    proposer: {system: Set a task., variety: 1000}  # a task that comes twice in a step earns next to nothing
    solver: {system: Answer with one digit., warm_start: false}
  turns:
    - {role: proposer, prompt: Write some digits., max_tokens: 7, examples: ["{{ row.example }}"]}
    - role: solver
      prompt: "Largest digit in {{ replies.proposer[-1] }}"
      choices: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
      examples: ["{{ replies.proposer[-1] | max | default('0') }}"]

players: {proposer: null, solver: null}

tuning:
  rounds: 1
  schedule: {steps: 24, groups: 1, group_size: 24}
  algorithm: {learning_rate: 2e-4}
  policies:
    proposer:
      algorithm: {learning_rate: 1e-4}
  warm_start: {max_steps: 12, matches: 16, check_every: 12, check_matches: 16}
  # The proposer aims at the solver as it is now, so neither figure shows progress: benchmarks/proposer.py does.
  evaluation: {against: rivals, games: 100, validation_games: 0}
  rows: {order: random}
