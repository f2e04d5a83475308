defaults:
  - _defaults
  - _self_

name: reinforce
baseline_decay: 0.95  # for each match
