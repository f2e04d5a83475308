"""Training and evaluation from a composed config. Nothing heavy is imported until the config has passed."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from selfplay.arena.seating import seat_key
from selfplay.config import EvaluateConfig
from selfplay.core.episode import Episode
from selfplay.core.game import Game
from selfplay.evaluation.matches import Evaluator, Subjects, eval_rows
from selfplay.experiment import Experiment
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.process import tuned
from selfplay.runs.display import Display
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.report import episodes_name, write_report
from selfplay.runs.tracking import tracking
from selfplay.runs.writer import open_run


def run_training(values: Mapping[str, Any]) -> RunFolder:
    experiment = Experiment.read(values)
    config, game = experiment.config, experiment.game
    path = config.run_dir or _new_folder(f"{game.name}-{config.algorithm.name}")
    resolved = experiment.resolved() | {"run_dir": str(path)}
    with open_run(path, "train", resolved, game) as run, Display() as display, tuned(config.threads):
        display.say(f"Training {config.model.name} on {game.setting}, in {run.path}")
        from selfplay.orchestrator import Orchestrator
        from selfplay.trainer import Trainer

        trainer = Trainer(experiment)
        with tracking(config.logger, run.path, run.info()["id"], resolved) as record:
            Orchestrator(trainer, run, display, record).train()
        display.closing(run)
    return RunFolder(run.path)


def run_evaluation(values: Mapping[str, Any]) -> RunFolder:
    config = EvaluateConfig.read(values)
    game = config.make_game()
    players = dict.fromkeys(game.policy_names, game.reference_bot) | config.assigned_players
    sources = read_sources(game, players, config.model)
    path = config.run_dir or _new_folder(f"{game.name}-evaluate")
    resolved = config.model_dump(mode="json") | {"run_dir": str(path)}
    with open_run(path, "evaluate", resolved, game) as run, Display() as display, tuned(config.threads):
        display.status(f"playing {config.games:,} matches of {game.setting}")
        roster = Roster(game)
        lineups = {greedy: roster.lineup(sources, config.sampling, greedy) for greedy in (False, True)}
        in_flight = config.matches_in_flight or roster.matches_that_fit(config.sampling)
        evaluator = Evaluator(game, config.seed, in_flight, config.logged_episodes)
        results = evaluator.both_ways(lambda greedy: [lineups[greedy]], _subjects(game, players), config.games)
        exact = evaluator.exact(lineups[False])
        rows: list[Row] = []
        for key, estimates in results.items():
            others = [spec for other, spec in players.items() if other != key and other != game.policies.get(key)]
            opponent = ", ".join(dict.fromkeys(others)) or players[key]
            estimates = exact | estimates if key in game.policy_names else estimates
            rows += [row | {"player": players[key]} for row in eval_rows(game, "evaluate", 0, key, opponent, estimates)]
        run.rewind({})
        run.log(rows)
        run.log_episodes(episodes_name("evaluate", 0), (episode.to_json() for episode in evaluator.kept))
        write_report(run)
        display.stage(rows)
        display.closing(run)
    return RunFolder(run.path)


def _subjects(game: Game, players: Mapping[str, str]) -> Subjects:
    """Each policy, and each role or seat that was assigned alone."""

    def seats(key: str, episode: Episode) -> list[int]:
        return [seat for seat, role in enumerate(episode.roles) if key in (seat_key(seat), role, game.policies[role])]

    return {key: partial(seats, key) for key in players}


def _new_folder(label: str) -> Path:
    return Path("outputs") / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
