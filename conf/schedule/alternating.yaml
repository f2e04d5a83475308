defaults:
  - _defaults
  - _self_

name: alternating
