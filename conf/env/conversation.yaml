# @package _global_
# An exchange of your own. A file that has this among its defaults declares the roles and turns.
env:
  name: conversation
  data: null  # a file, a folder of splits, hf:ID, file.py:function or reasoning-gym:NAME
  encoding: null  # of a file, if it is not UTF-8
  data_options: {}  # for the generator, or for `datasets`
  split_by: prompt  # what the model is shown; or row, for the hash of all columns
  reward: null  # file.py:function, a built-in name or a list of parts
  reward_seconds: 60.0  # for each call
  reward_concurrency: null  # calls at once; null is 1 for a plain function and 16 for an async one
  outage_seconds: 300.0  # for which a reward that cannot reach its service is retried
  max_failures: 25  # among the last 100 rows played; then the run stops
  max_calls: 20  # of tools, by one role in one match; a further call ends the match, which is then scored
  tool_seconds: 60.0  # for each call of a tool, and for reset
  max_result_characters: 4000  # a tool's longer result is cut, and says so
  tool_threads: true  # each match's tools have a thread; false runs all on the main thread, one at a time
  tool_patience: 0.25  # seconds for which a batch waits for tools; slower matches join a later one
  attempts: 1  # plays from where the second learning role first speaks
  opener_attempts: null  # the same in the groups from which the opening role learns; null, or a reward that takes `attempts`, follows `attempts`
  archive:  # of openings that worked, in a game where one role opens and another answers
    size: ${tuned:0}  # the most openings that are kept; 0 keeps none
    replay: ${tuned:0.5}  # share of the answering role's opened groups that replay one
    edit: ${tuned:0.25}  # share of the opening role's groups that are shown one to edit
    edit_prompt: "This worked before: {{ row.opening | quoted }} Write a new one."  # follows its first prompt
  repeats: 1  # of a stretch of turns that gives no number
  suites: {}  # changes of fields, by name, which evaluation also plays
  roles: {}  # who takes part
  turns: []  # who speaks when

players: {}

tuning:
  evaluation: {against: initial, both_ways: false}
  rows: {order: shuffled}
  when:
    env.data=null:  # generated cases have no passes
      rows: {order: random}
