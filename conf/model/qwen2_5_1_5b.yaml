# Qwen2.5-1.5B-Instruct.
defaults:
  - _defaults
  - _self_

name: Qwen/Qwen2.5-1.5B-Instruct
lora_rank: 16
lora_alpha: 32
