# Measured with version 4 of the game.
# Every case is new text, so a core plays only some dozens a minute. Matches of one case share most of their tokens.
rounds: 2
algorithm: {learning_rate: 1e-4}
schedule: {steps: 8, groups: 5, group_size: 6}
warm_start: {max_steps: 100, matches: 4, learning_rate: 7e-4, check_every: 20, check_matches: 10}
evaluation: {games: 200, validation_games: 0, both_ways: false}

when:
  model.name=HuggingFaceTB/SmolLM2-135M-Instruct env.families=[easy] env.scenario_files=[]:
    rounds: 1
    warm_start: {max_steps: 60, learning_rate: 8e-4, check_every: 30, check_matches: 5}
    schedule: {steps: 24, groups: 8, group_size: 8}
    # Imitation solves easy_002. In the other two this model only guesses, and reward did not change that.
    curriculum: {scenarios: [easy_003, easy_005]}

  model.name=HuggingFaceTB/SmolLM2-135M-Instruct env.families=[easy] env.scenario_files=[] algorithm=grpo:
    algorithm:
      per_turn: true  # after a wrong first move, no later one can earn anything
      learning_rate: 2.5e-4
      betas: [0.8, 0.99]
      anneal: {warmup_steps: 2, shape: linear, learning_rate: 0.2}
