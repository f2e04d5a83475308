defaults:
  - common
  - _self_
  - model: smollm2_135m
  - sampler: local
  - distributed: ddp  # acts only under a launcher that starts several ranks
  - env: avalon
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

games: 1000  # held-out matches
both_ways: true  # greedy and sampled play; false plays only the game's own way
hooks: []  # other tests of the language models that play, as in 'hooks=[{name:agentdojo,suites:banking}]'
