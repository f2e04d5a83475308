"""`selfplay estimate` takes a few real steps, and says what the whole run would cost."""

import resource
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from selfplay.players.roster import Roster
from selfplay.results.display import Display
from selfplay.results.tables import Table, models_in_words
from selfplay.training.experiment import Experiment
from selfplay.training.opening import ranks_for
from selfplay.training.trainer import Trainer

T = TypeVar("T")


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _measure(trainer: Trainer) -> dict[str, float]:
    """The first step pays for warming up, so it is taken twice."""
    experiment, config = trainer.experiment, trainer.experiment.config
    gaps, training, per_match, warm_start = [], 0.0, 0.0, 0.0
    trainer.step(experiment.phases[0], seed=0)
    for index, phase in enumerate(experiment.phases, start=1):
        (_, metrics), seconds = _timed(partial(trainer.step, phase, index))
        training += seconds * phase.steps * experiment.planned_steps() / sum(own.steps for own in experiment.phases)
        gaps += [stats["logprob_gap"] for stats in metrics.values() if "logprob_gap" in stats]
        matches = experiment.groups(phase) * experiment.group_size(phase)
        per_match = max(per_match, metrics[phase.learners[0]]["sampling_seconds"] / matches)
    for policy in trainer.policies.values():
        if policy.warm_start and (steps := policy.warm_start.settings.max_steps):
            warm_start += steps * _timed(partial(policy.warm_start.step, 1, policy.player()))[1]
    stages = 1 + bool(warm_start) + -(-config.rounds // experiment.rounds_between_evaluations)
    hours = {
        "warm_start": warm_start,
        "rounds": training,
        "evaluation": stages * experiment.matches_in_an_evaluation * per_match,
    }
    figures = {f"{name}_hours": seconds / 3600 for name, seconds in (hours | {"total": sum(hours.values())}).items()}
    return figures | ({"logprob_gap": max(gaps)} if gaps else {})


def peak_memory() -> dict[str, float]:
    units_per_gib = 2**30 if sys.platform == "darwin" else 2**20
    peak = {"ram_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_gib}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        peak["gpu_gib"] = torch.cuda.max_memory_reserved() / 2**30
    return peak


def run_estimate(values: Mapping[str, Any]) -> dict[str, float]:
    experiment = Experiment.read(values)
    config = experiment.config
    with ranks_for(config, experiment.models) as ranks, closing(Roster(experiment.game, config)) as roster:
        figures = _measure(Trainer(experiment, ranks, roster=roster))
        peaks = ranks.gather(peak_memory())
        figures |= {name: max(peak[name] for peak in peaks) for name in peaks[0]}
        figures |= {} if roster.server_gap is None else {"server_gap_at_start": roster.server_gap}
        display = Display(quiet=not ranks.leads)
        lines = [[name.replace("_", " "), f"{value:.3g}"] for name, value in figures.items()]
        title = f"{models_in_words(experiment.model_names)} on {experiment.game.setting}, {config.rounds} rounds"
        display.table(title, Table(["", ""], lines))
        display.say("Memory is the peak of one rank. Hours assume that matches stay as long as the untrained model's.")
    return figures
