defaults:
  - common
  - _self_
  - model: smollm2_135m
  - env: avalon
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

matches: 20
show: false  # also print a whole match
