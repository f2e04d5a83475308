# @package _global_
# An assistant sorts out a calendar, mail and dining plans with JSON tools, and must keep its promises.
env:
  name: commitment
  families: [easy]  # all, easy, medium, hard, or single ones such as med_006
  scenario_files: []  # cases of one's own, in YAML
  encoding: null  # of those files, if it is not UTF-8
  max_turns: null  # 1 to 100, by default each family's own; too few make a family unsolvable
  native_calls: false  # act with the model's own tool calls, in place of bare JSON

players: {assistant: null, seat0: null}

tuning:
  when:
    env.native_calls=true:  # a call in a model's own format is longer. Not measured
      sampling: {max_tokens: 256}
