# @package _global_
# A mutator edits a task without changing its answer, and a user must still solve it.
env:
  name: mutation
  level: 1  # 0: three counts, so the answer can be copied; 1: and a gain or loss; 2: and two to four transfers
  mode: menu  # it picks one of 8 legal edits; typed: it writes its edits; free: it rewrites the task, and a frozen checker judges
  answers: auto  # listed (a choice among the level's numbers) for generated tasks, written for a file's
  reward: regret  # shared: split among a group's moves with one operator; or frontier, which free text always gets
  attempts: 8  # the user's, at each text
  max_edits: 2  # lines in a typed move
  held_out: [split, table, deny]  # operators that only evaluation uses
  max_task_tokens: 600  # an edit that would pass it is void; keep it below the model's context
  tasks: null  # a file of rows, a folder of splits, or hf:ID
  question: question  # its fields
  answer: answer  # the same
  encoding: null  # only if it is not UTF-8: utf-16, cp1252, ...
  whole_task: true  # show a row's body, context and choices with its question; false names them in a warning
  all_columns: true  # false knows only the plain names of those columns and no `split` column
  grader: null  # file.py:name, a function of (reply, answer)

players: {user: null, mutator: null, checker: null}

tuning:
  sampling: {max_tokens: 256}
  when:
    env.tasks=null:  # a file's tasks may need a worked solution, and these do not
      sampling: {max_tokens: 64}
