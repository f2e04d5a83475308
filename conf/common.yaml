# What training and evaluation share.
seed: 0
run_dir: null  # a new folder in outputs/; name an existing run to continue it

env:  # for ablations of any game
  prompts: {}  # a system prompt by policy or role, as in "+env.prompts.evil='ORIGINAL Be bold.'"
  reword: []  # pairs of old and new text, as in env.reword=[[Evil,Red],[Good,Blue]]
  weights: {}  # of the game's reward, as in +env.weights.judge=0

bots: {}  # your own, by the names that `players` and `league` then take: +bots.wary={name:'my.py:Wary',fear:0.3}

sampling:
  temperature: 1.0
  max_tokens: 64  # for free text
  reasoning_tokens: 0  # private reasoning before each reply
  constrained: true
  top_p: 1.0  # this and top_k are for evaluation and frozen players; 1.0 and 0 turn them off
  top_k: 0

remote:  # for players named as openai:MODEL@URL
  key_variable: OPENAI_API_KEY  # the environment variable that holds the key
  concurrency: 16
  timeout_seconds: 60
  retries: 3
  max_failures: 10  # among a player's last 100 calls; then the run stops

logged_episodes: 2  # whole matches kept from each phase and each evaluation
matches_in_flight: null  # as many as fit model.cache_mb
threads: null

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: multirun_outputs/${now:%Y%m%d-%H%M%S}
    subdir: ${job_folder:${hydra.job.override_dirname}}
