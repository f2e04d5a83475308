# W&B, as its own settings say: online if there is a key, and otherwise offline.
mode: auto  # follows WANDB_MODE, `wandb offline` and `wandb disabled`; else online if there is a key, and offline if not
project: null  # W&B's own setting, such as WANDB_PROJECT; else selfplay
entity: null  # W&B's own setting
group: null  # W&B's own setting; else, in a sweep, the name of its folder
name: null  # W&B's own setting; else the name of the run's folder
tags: []
notes: null
matches: false  # upload each round's logged matches and a failed run's error, which quote rows and replies
artifacts: false  # upload each round's adapters; offline, W&B copies them to WANDB_DATA_DIR
