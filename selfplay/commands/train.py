"""`selfplay train` runs an experiment. Nothing heavy is imported until its config has passed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

from selfplay.cluster.launcher import launched_rank
from selfplay.config.sections import LoggerConfig, ObjectiveConfig
from selfplay.players.roster import Roster
from selfplay.results.caveats import refuse_unscored
from selfplay.results.display import Display
from selfplay.results.report import write_report
from selfplay.results.tables import models_in_words
from selfplay.results.verdict import verdict_of
from selfplay.results.wandb_logging.tracking import Recorder, tracking
from selfplay.runs.folder import Callback, RunFolder
from selfplay.runs.splits import write_split
from selfplay.runs.usage import usage_lines
from selfplay.runs.writer import RunWriter, ending_of
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import marked_like
from selfplay.support.terminal import say
from selfplay.training.experiment import Experiment
from selfplay.training.hooks import hooks_of
from selfplay.training.opening import already_finished, new_folder, opened, ranks_for
from selfplay.training.sweep_objective import check_objective, objective_of


def run_training(
    values: Mapping[str, Any],
    skip_finished: bool = False,
    command_line: Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
) -> RunFolder:
    experiment = Experiment.read(values)
    if not experiment.config.evaluation.exploit:
        return _train(experiment, values, skip_finished, command_line, callbacks)
    from selfplay.commands.exploit import exploit_run, policies_to_exploit

    policies = policies_to_exploit(experiment)
    run = _train(experiment, values, skip_finished, command_line, callbacks)
    exploit_run(run, policies, values)
    return run


def _train(
    experiment: Experiment,
    values: Mapping[str, Any],
    skip_finished: bool,
    command_line: Sequence[str],
    callbacks: Sequence[Callback],
) -> RunFolder:
    config, game, resolved = experiment.config, experiment.game, marked_like(values, experiment.resolved())
    hooks = hooks_of(experiment)
    with ranks_for(config, experiment.models) as ranks:
        path = ranks.from_leader(config.run_dir or new_folder(f"{game.name}-{config.algorithm.name}"))
        if skip_finished and already_finished(ranks, path, "train", resolved, game):
            return RunFolder(path)
        with (
            opened(ranks, path, "train", resolved, game) as (run, display),
            closing(Roster(game, config, run.path)) as roster,
        ):
            run.note_command_line(command_line)
            run.note_starts({name: settings.first_adapter for name, settings in experiment.policies.items()})
            is_new = not run.has_begun
            if ranks.leads:
                write_split(run, game, experiment.inherited_splits)
            engine = f", on {ranks.size} ranks with {config.distributed.name}" if ranks.size > 1 else ""
            display.say(f"Training {models_in_words(experiment.model_names)} on {game.setting}{engine}, in {run.path}")
            if ranks.size == 1 and config.distributed.zero_stage:
                display.say(f"distributed={config.distributed.name} has no effect on a single process")
            from selfplay.training.orchestrator import Orchestrator
            from selfplay.training.overlap import OverlappingTrainer
            from selfplay.training.trainer import Trainer

            trainer = (OverlappingTrainer if config.sampler.overlap else Trainer)(experiment, ranks, run, roster)
            models = [sampler.predictor.model for sampler in roster.samplers.values()]
            for model in models:
                display.say(model.summary)
            run.note(precisions=sorted({str(model.precision).removeprefix("torch.") for model in models}))
            own = {name: roster.revision(base) for name, base in config.own_bases.items()}
            run.hold_to_revision(roster.revision(config.model) if trainer.adapters else None, own)
            if is_new:  # a run that has begun goes on with the judge that it has
                game.check_judges(trainer.frozen)
            logger = config.logger if ranks.leads else LoggerConfig(mode="disabled")
            with tracking(logger, run) as record, _concluded(run, display, record) if ranks.leads else nullcontext():
                Orchestrator(trainer, run, display, record, hooks, callbacks).train()
                if ranks.leads:
                    refuse_unscored(run.metrics, run.episodes(), game.first_skip)
    return RunFolder(run.path)


@contextmanager
def _concluded(run: RunWriter, display: Display, record: Recorder) -> Iterator[None]:
    """Give the report, W&B and the terminal the verdict, however the run ends."""

    def conclude(status: str) -> str:
        metrics = run.metrics
        write_report(run, metrics, status)
        record({"verdict": (verdict := str(verdict_of(run, status, metrics)))})
        return "\n".join([verdict, *usage_lines(run.usage)])

    try:
        yield
    except BaseException as error:
        with suppress(OSError, SelfplayError):  # which would hide the error that matters
            if run.has_begun:
                run.note(**(ending := ending_of(error)))
                display.say(conclude(ending["status"]))
        raise
    display.closing(run, conclude("finished"))


def run_trial(
    command: str,
    values: Mapping[str, Any],
    direction: str | None,
    skip_finished: bool = False,
    command_line: Sequence[str] = (),
) -> float:
    """Train one job of a search, unless it has finished already, and return its objective."""
    if command != "train":
        raise SelfplayError(f"a sweeper cannot optimise `{command}`, which measures on the test cases")
    check_objective(values, direction)
    run = run_training(values, skip_finished, command_line)
    settings = ObjectiveConfig.read(values.get("objective", {}), "objective")
    objective = objective_of(run, settings)
    if launched_rank()[0] == 0:
        say(f"Objective of {run.path}: {settings.metric} = {objective:.6g}")
    return objective
