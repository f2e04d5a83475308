defaults:
  - _defaults
  - _self_

name: grpo
scale_advantages: false
