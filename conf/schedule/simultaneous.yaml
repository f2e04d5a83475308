# All policies learn from the same matches.
defaults:
  - _defaults
  - _self_

name: simultaneous
