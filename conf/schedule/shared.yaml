# One adapter plays all roles.
defaults:
  - _defaults
  - _self_

name: shared
