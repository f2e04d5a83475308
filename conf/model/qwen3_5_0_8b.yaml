# Qwen3.5-0.8B, with linear attention.
defaults:
  - _defaults
  - _self_

name: Qwen/Qwen3.5-0.8B
