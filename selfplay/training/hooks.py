"""Hands a training run's adapters to its evaluation hooks."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from selfplay.evaluation.hooks.hook import Hook, load_hooks
from selfplay.evaluation.hooks.runner import HookRunner, Subject, check_hooks
from selfplay.runs.folder import Row
from selfplay.runs.records import hooks_folder
from selfplay.support.errors import SelfplayError
from selfplay.training.experiment import Experiment

if TYPE_CHECKING:
    from selfplay.training.trainer import Trainer


def hooks_of(experiment: Experiment) -> list[Hook]:
    """Load and check the hooks, and hand them to the checkpoints."""
    adapted = _owners_of_adapters(experiment)
    if experiment.config.evaluation.hooks and not adapted:
        raise SelfplayError("evaluation.hooks measure a language model, and this run trains none")
    hooks = load_hooks(experiment.config.evaluation.hooks)
    check_hooks(hooks, {policy: experiment.policies[owner].model for policy, owner in adapted.items()})
    for hook in hooks:
        experiment.game.plugins[f"hook {hook.label}"] = hook.function
    return hooks


def _owners_of_adapters(experiment: Experiment) -> dict[str, str]:
    return {policy: owner for policy, owner in experiment.owners.items() if not experiment.policies[owner].small_model}


def run_hooks(
    trainer: "Trainer", hooks: Sequence[Hook], run_path: Path, stage: str, round_number: int
) -> tuple[list[Row], list[Row]]:
    """Return the leader's `eval` rows and records. All ranks must call this."""
    if not hooks:
        return [], []
    experiment, adapters = trainer.experiment, trainer.adapters
    assert adapters is not None
    subjects = {
        policy: Subject(owner, adapters.samplers[owner], adapters.policies[owner].adapter)
        for policy, owner in _owners_of_adapters(experiment).items()
    }
    folder = run_path / hooks_folder(stage, round_number)
    runner = HookRunner(hooks, subjects, experiment.game, trainer.ranks, trainer.in_flight, folder)
    try:
        return runner.run(stage, round_number)
    finally:
        trainer.release_caches()
