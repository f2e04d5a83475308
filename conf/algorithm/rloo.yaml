defaults:
  - _defaults
  - _self_

name: rloo
