"""`selfplay prepare` caches a job's models and data, so that it can run without internet."""

from collections.abc import Iterable, Mapping
from typing import Any

from selfplay.commands.compose.composition import compose_sweep
from selfplay.commands.compose.overrides import SWEEP_FLAGS
from selfplay.commands.compose.seating import trained_players
from selfplay.config.commands import EvaluateConfig
from selfplay.config.sections import ModelConfig
from selfplay.evaluation.hooks.hook import load_hooks
from selfplay.players.sources import models_of, sources_for
from selfplay.support.terminal import say
from selfplay.training.experiment import Experiment
from selfplay.training.hooks import hooks_of


def prepare(command: str, jobs: Iterable[Mapping[str, Any]]) -> None:
    """Check each job's config, which caches its rows. Then cache its hooks' data, and every model that it loads."""
    from selfplay.lm.hub import fetch, on_hub

    jobs = [{**job, "sampler": {"name": "local"}} for job in jobs]  # its servers may only exist inside the job
    if command == "train":
        experiments = [Experiment.read(job) for job in jobs]
        models = [model for experiment in experiments for model in experiment.models]
        for experiment in {repr(each.config.evaluation.hooks): each for each in experiments}.values():
            for hook in hooks_of(experiment):  # a hook fetches its data as it loads
                say(f"the hook {hook.setting}: loaded")
    else:
        models = [model for job in jobs for model in _evaluated_models(job)]
        for specs in {repr(job["hooks"]): job["hooks"] for job in jobs}.values():
            for hook in load_hooks(specs, "hooks"):
                say(f"the hook {hook.setting}: loaded")
    for model in {(model.name, model.revision): model for model in models}.values():
        say(f"{model.name}: " + (f"cached in {fetch(model)}" if on_hub(model) else "needs no download"))


def _evaluated_models(values: Mapping[str, Any]) -> list[ModelConfig]:
    config = EvaluateConfig.read(values)
    game = config.make_game()
    return models_of(sources_for(config, game, config.players_of(game) | trained_players(config, game)))


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        say(
            "usage: selfplay prepare [the overrides of train, or of evaluate with games=]\n\nCache its models and data."
        )
        return
    overrides = [word for word in arguments if word not in SWEEP_FLAGS]
    command = "evaluate" if any(word.startswith("games=") for word in overrides) else "train"
    prepare(command, compose_sweep(command, overrides))
