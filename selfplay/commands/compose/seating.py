"""The policies of the run in `from_run` take the seats that a command leaves free."""

from selfplay.config.commands import CommandConfig
from selfplay.config.sections import SHARED
from selfplay.core.game import Game
from selfplay.runs.folder import RunFolder, run_and_snapshot


def source_run(config: CommandConfig) -> RunFolder | None:
    return RunFolder(run_and_snapshot(config.from_run)[0]) if config.from_run else None


def trained_players(config: CommandConfig, game: Game) -> dict[str, str]:
    if (run := source_run(config)) is None:
        return {}
    trained = set(run.learners())
    free = [policy for policy in game.contestants if policy not in config.assigned_players]
    # A run that has saved nothing is seated all the same, so that it is named in an error and no bot stands in.
    return {policy: str(config.from_run) for policy in free if {policy, SHARED} & trained or not trained}
