defaults:
  - common
  - _self_
  - model: smollm2_135m
  - algorithm: grpo
  - algo: null  # an alias, which must follow `algorithm`
  - schedule: alternating
  - logger: wandb
  - distributed: ddp  # acts only under a launcher that starts several ranks
  - env: avalon
  - optional tuning: ${env}  # the sizes and rates that suit the game
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

rounds: 5

warm_start:  # imitation of a bot before the first round
  max_steps: 0
  bot: null  # the game's reference bot
  matches: 4  # fresh bot matches for each step
  learning_rate: 1e-3
  betas: [0.9, 0.99]
  eps: 1e-8
  max_grad_norm: 1.0
  check_every: 10
  check_matches: 200
  patience: 2
  tolerance: 0.01

evaluation:
  games: 1000
  validation_games: 250
  sampling: {}  # departures from `sampling`, as in +evaluation.sampling.temperature=0.5

policies: {}  # departures for one policy, as in +policies.good.algorithm.kl=0.1

checkpoint_seconds: 300  # besides the checkpoint after each round
keep_checkpoints: 2
keep_snapshots: 100  # the latest rounds, besides those that are still needed
keep_episode_rounds: 100
