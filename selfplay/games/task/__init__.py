from selfplay.games.task.game import Task

GAME = Task
