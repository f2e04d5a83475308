# Qwen3-0.6B.
defaults:
  - _defaults
  - _self_

name: Qwen/Qwen3-0.6B
