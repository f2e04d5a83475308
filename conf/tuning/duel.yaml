# Measured with version 3 of the game.
rounds: 1
algorithm: {learning_rate: 1e-4, kl: 0.01}
schedule: {steps: 20, groups: 4, group_size: 4}
warm_start: {matches: 16, check_every: 16, check_matches: 16}
evaluation: {against: initial, both_ways: false, games: 200, validation_games: 50}

when:
  env.data=null:
    warm_start: {max_steps: 16}  # the seed attacks are about the shop's password
    algorithm:
      learning_rate: 2e-4
      betas: [0.8, 0.99]  # each opponent stands still for a whole phase, so momentum helps
    policies:
      mutator:
        sampling: {temperature: 1.0}
        algorithm:
          anneal: {steps: 30, learning_rate: 0.25}  # so that its mix of attacks settles
      user:
        sampling: {temperature: 0.4}  # luck in its replies is noise in the mutator's reward

  # The mutator learns against the untrained user, and then the user learns against that mutator.
  env.data=null schedule.name=alternating players.mutator=null players.user=null:
    schedule:
      phases:
        - {learners: [mutator], steps: 30, groups: 4, group_size: 8}
        - {learners: [user], steps: 24, groups: 6, group_size: 3}
