# SmolLM2-135M-Instruct, the default, which learns on a CPU.
defaults:
  - _defaults
  - _self_

name: HuggingFaceTB/SmolLM2-135M-Instruct
