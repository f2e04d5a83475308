defaults:
  - _defaults
  - _self_

name: shared
