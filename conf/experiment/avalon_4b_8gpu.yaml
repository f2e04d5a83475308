# @package _global_
# Avalon with talk, in the transcript view, on Qwen3-4B and 8 GPUs: 4 vLLM servers and 4 training ranks.
# Not run.
defaults:
  - avalon_4b_1gpu
  - _self_

schedule:
  groups: 64

warm_start:
  matches: 16
