"""Training and evaluation from a composed config. Nothing heavy is imported until the config has passed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from selfplay.arena.seating import seats_of_side
from selfplay.cluster.launcher import launched_ranks, share_of_cores
from selfplay.config import CommandConfig, EvaluateConfig, LoggerConfig, ModelConfig
from selfplay.core.errors import SelfplayError
from selfplay.core.game import Game
from selfplay.core.ranks import Ranks
from selfplay.evaluation.matches import Evaluator, eval_rows
from selfplay.experiment import Experiment
from selfplay.players.roster import Roster
from selfplay.players.sources import models_of, read_sources
from selfplay.process import tuned
from selfplay.runs.display import Display
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.replays import episodes_name
from selfplay.runs.report import write_report
from selfplay.runs.tracking import tracking
from selfplay.runs.writer import Onlooker, RunWriter, is_finished, open_run


def run_training(values: Mapping[str, Any], skip_finished: bool = False) -> RunFolder:
    experiment = Experiment.read(values)
    config, game, resolved = experiment.config, experiment.game, experiment.resolved()
    with ranks_for(config, experiment.models) as ranks:
        path = ranks.from_leader(config.run_dir or _new_folder(f"{game.name}-{config.algorithm.name}"))
        if skip_finished and _skip(ranks, path, "train", resolved, game):
            return RunFolder(path)
        with _opened(ranks, path, "train", resolved, game) as (run, display), closing(Roster(game, config)) as roster:
            engine = f", on {ranks.size} ranks with {config.distributed.name}" * (ranks.size > 1)
            display.say(f"Training {config.model.name} on {game.setting}{engine}, in {run.path}")
            if ranks.size == 1 and config.distributed.zero_stage:
                display.say(f"distributed={config.distributed.name} has no effect on a single process")
            from selfplay.orchestrator import Orchestrator
            from selfplay.trainer import Trainer

            trainer = Trainer(experiment, ranks, run, roster)
            run.hold_to_revision(trainer.adapters.model.revision if trainer.adapters else None)
            logger = config.logger if ranks.leads else LoggerConfig(mode="disabled")
            with tracking(logger, run) as record:
                Orchestrator(trainer, run, display, record).train()
            if ranks.leads:
                display.closing(run)
    return RunFolder(run.path)


def run_evaluation(values: Mapping[str, Any], skip_finished: bool = False) -> RunFolder:
    config = EvaluateConfig.read(values)
    game, resolved = config.make_game(), config.model_dump(mode="json")
    players = config.players_of(game)
    sources = read_sources(game, players, config.model)
    with ranks_for(config, models_of(sources)) as ranks:
        path = ranks.from_leader(config.run_dir or _new_folder(f"{game.name}-evaluate"))
        if skip_finished and _skip(ranks, path, "evaluate", resolved, game):
            return RunFolder(path)
        with (
            _opened(ranks, path, "evaluate", resolved, game) as (run, display),
            closing(Roster(game, config)) as roster,
        ):
            display.status(f"playing {config.games:,} matches of {game.setting}")
            lineups = {greedy: roster.lineup(sources, config.sampling, greedy) for greedy in (False, True)}
            in_flight = config.matches_in_flight or roster.matches_that_fit(config.sampling)
            evaluator = Evaluator(game, config.seed, in_flight, config.logged_episodes, ranks)
            subjects = {key: partial(seats_of_side, game, key) for key in players if key not in game.officials}
            results = evaluator.both_ways(lambda greedy: [lineups[greedy]], subjects, config.games, config.both_ways)
            exact = evaluator.exact(lineups[False])
            rows: list[Row] = []
            for key, estimates in results.items():
                others = [
                    spec
                    for other, spec in players.items()
                    if other not in (key, game.policies.get(key), *game.officials)
                ]
                opponent = ", ".join(dict.fromkeys(others)) or players[key]
                estimates = exact | estimates if key in game.policy_names else estimates
                own = eval_rows(game, "evaluate", 0, key, opponent, estimates)
                rows += [row | {"player": players[key]} for row in own]
            run.rewind({})
            run.log(rows)
            run.log_episodes(episodes_name("evaluate", 0), evaluator.kept)
            if ranks.leads:
                write_report(run, rows)
                display.stage(rows)
                display.closing(run)
    return RunFolder(run.path)


@contextmanager
def ranks_for(config: CommandConfig, models: Iterable[ModelConfig]) -> Iterator[Ranks]:
    with (
        tuned(config.threads or share_of_cores()),
        launched_ranks(config.model.device, config.distributed.timeout_seconds) as ranks,
    ):
        for model in models:
            from selfplay.lm.hub import check_available

            check_available(model)
        yield ranks


def _skip(ranks: Ranks, path: Path, command: str, resolved: Mapping[str, Any], game: Game) -> bool:
    if finished := ranks.leads and is_finished(RunFolder(path), command, resolved, game):
        print(f"Already finished: {path}")
    return ranks.from_leader(finished)


@contextmanager
def _opened(
    ranks: Ranks, path: Path, command: str, resolved: Mapping[str, Any], game: Game
) -> Iterator[tuple[RunWriter, Display]]:
    config = {**resolved, "run_dir": str(path)}
    opening = open_run(path, command, config, game) if ranks.leads else nullcontext(Onlooker(path.expanduser()))
    with opening as run, Display(quiet=not ranks.leads) as display:
        ranks.gather(None)  # the leader has the folder, or has said why not
        if not all(ranks.gather((run.path / "run.json").exists())):
            raise SelfplayError(f"run_dir={path} must be on a file system that all nodes share")
        yield run, display


def _new_folder(label: str) -> Path:
    return Path("outputs") / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
