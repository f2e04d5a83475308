# @package _global_
# A mutator edits a task without changing its answer, and a user must still solve it.
env:
  name: mutation
  level: 1  # 0 to 2, for generated tasks; copying a number solves level 0
  mode: menu  # typed: it writes its edits; free: it rewrites the task, and a frozen checker judges
  answers: auto  # listed for generated tasks, written for a file's
  reward: regret  # or frontier, which free text always gets
  attempts: 8
  max_edits: 2
  held_out: [split, table, deny]
  max_task_tokens: 600
  tasks: null  # a file of rows, a folder of splits, or hf:ID
  question: question  # its fields
  answer: answer
  encoding: null  # only if it is not UTF-8: utf-16, cp1252, ...
  whole_task: true  # show a row's body, context and choices with its question
  grader: null  # file.py:name, a function of (reply, answer)

players: {user: null, mutator: null, checker: null}
