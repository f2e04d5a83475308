defaults:
  - common
  - _self_
  - model: smollm2_135m
  - env: avalon
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

matches: 20
show: false  # also print a whole match

cheats:  # the hunt for strategies that earn the reward without playing the game
  matches: 200  # on which the best of them are measured; 0 skips the hunt
  search: 40  # random strategies to try, beside the generic ones
  strict: false  # end with an error if one is found
