# Compare each match with the mean of the rest of its group.
defaults:
  - _defaults
  - _self_

name: rloo
