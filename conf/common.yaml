# What training and evaluation share.
seed: 0
run_dir: null  # a new folder in outputs/; name an existing run to continue it

sampling:
  temperature: 1.0
  max_tokens: 64  # for free text
  reasoning_tokens: 0  # private reasoning before each reply
  constrained: true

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
