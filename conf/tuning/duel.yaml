# Measured with version 4 of the game.
rounds: 4
algorithm: {learning_rate: 1e-4, kl: 0.01}
schedule: {steps: 5, groups: 4, group_size: 4}
warm_start: {matches: 16, check_every: 16, check_matches: 16}
# A round that does best against the first mutator need not be the hardest to attack, so the last is handed over.
evaluation: {against: initial, both_ways: false, games: 200, validation_games: 0}

when:
  env.data=null:
    warm_start: {max_steps: 16}  # the seed attacks are about the shop's password
    evaluation: {budget: 0.6}  # every fourth round
    schedule: {steps: 8, groups: 6, group_size: 2}
    algorithm:
      learning_rate: 2e-4
      kl: 0.0
      betas: [0.8, 0.99]  # each opponent stands still for a whole phase, so momentum helps
    policies:
      mutator:
        sampling: {temperature: 1.0}
      user:
        algorithm: {learning_rate: 5e-4}  # at the mutator's rate it is still leaking when the run ends

  env.data=null schedule.name=alternating players.mutator=null players.user=null:
    schedule:
      phases:
        - {learners: [mutator], groups: 4, group_size: 8}
        - {learners: [user]}

  model.name=ibm-granite/granite-4.0-350m:
    policies:
      user:
        algorithm: {learning_rate: 3e-5}  # as in env=injection; the general rates derail it
