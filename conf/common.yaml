# What training and evaluation share. ${tuned:X} is the game's own value, and X if it has none.
seed: 0  # every draw derives from it
run_dir: null  # a new folder in outputs/; name an existing run to continue it
from_run: null  # a run, or RUN@3, that supplies the game, its options and the policies
verbose: false  # every stage's full tables, in place of a line for each
quiet: false  # nothing but warnings and errors

env:  # for ablations of any game
  prompts: {}  # a system prompt by policy or role, as in "+env.prompts.evil='ORIGINAL Be bold.'"
  reword: []  # pairs of old and new text, as in env.reword=[[Evil,Red],[Good,Blue]]
  weights: {}  # of the game's reward, as in +env.weights.judge=0

players_follow: {}  # filled in for you: by player, the keys that the command has overruled in a seated run

bots: {}  # your own, by the names that `players` and `league` then take: +bots.wary={name:'my.py:Wary',fear:0.3}

sampling:
  temperature: 1.0  # the checkpoint's own generation defaults are never used
  max_tokens: ${tuned:64}  # of a text or JSON reply; one that reaches it is closed, and counted in cut_share
  reasoning_tokens: 0  # for private reasoning before each reply, which no seat ever sees
  constrained: true  # false: choices and JSON are written freely, and then parsed
  top_p: 1.0  # for evaluation and frozen players, never for a learner in training; 1.0 is off
  top_k: 0  # the same; 0 is off

remote:  # for players named as openai:MODEL@URL
  key_variable: null  # the environment variable with the key of the run's one server; of several, each names its own, as openai:MODEL@URL+VARIABLE
  concurrency: 16  # calls at once
  timeout_seconds: 60  # for a call
  outage_seconds: 300  # time-outs, lost connections, 429 and 5xx are retried for so long; then the run saves and stops
  retries: 3  # of a server that has never answered, whose URL is then taken to be wrong
  max_failures: 10  # empty, refused or filtered replies among a player's last 100; then the run stops

logged_episodes: 2  # whole matches kept from each phase and each evaluation
keep_completions_mb: 1000  # disk for every reply of a conversation game; the oldest make room, and 0 keeps none
matches_in_flight: null  # played at once: as many as fit model.cache_mb, at most 1,024
threads: null  # the process's share of the cores; set it when you start several runs by hand

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: multirun_outputs/${now:%Y%m%d-%H%M%S}
    subdir: ${job_folder:${hydra.job.override_dirname}}
