defaults:
  - common
  - _self_
  - model: smollm2_135m
  - env: avalon
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seat: null  # your policy, role or seat; by default the first policy that `players` leaves free
deal: null  # a number, to play the same deal again
