# @package _global_
# RecallTrace with JSON actions, on Qwen3-4B and 8 GPUs: 4 vLLM servers and 4 training ranks.
# Not run.
defaults:
  - recalltrace_4b_1gpu
  - _self_

schedule:
  groups: 64

warm_start:
  matches: 16
