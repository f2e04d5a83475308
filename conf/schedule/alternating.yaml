# The policies take turns to learn.
defaults:
  - _defaults
  - _self_

name: alternating
