# Qwen3-8B, for a GPU.
defaults:
  - _defaults
  - _self_

name: Qwen/Qwen3-8B
lora_rank: 16
lora_alpha: 32
