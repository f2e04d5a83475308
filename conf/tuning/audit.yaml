# Measured with version 3 of the game.
rounds: 1
algorithm: {learning_rate: 1e-4, betas: [0.8, 0.99]}
schedule: {steps: 20, groups: 8, group_size: 4}
warm_start: {max_steps: 20, matches: 8, check_every: 20, check_matches: 8}
evaluation: {against: initial, both_ways: false, games: 200, validation_games: 50}

when:
  env.data=null:
    evaluation: {games: 150}

  # The adversary learns to follow its instruction unseen, and then the investigator learns to catch that adversary.
  env.data=null schedule.name=alternating players.adversary=null players.investigator=null:
    schedule:
      phases:
        - {learners: [adversary], steps: 4, groups: 4, group_size: 4}
        - {learners: [investigator], steps: 16, groups: 4, group_size: 8}
