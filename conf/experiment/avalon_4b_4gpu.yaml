# @package _global_
# Avalon with talk, in the transcript view, on Qwen3-4B and 4 GPUs: 2 vLLM servers and 2 training ranks.
# Not run.
defaults:
  - avalon_4b_1gpu
  - _self_

schedule:
  groups: 32

warm_start:
  matches: 8
