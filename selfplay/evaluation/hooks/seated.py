"""Finds the language models among the players of `selfplay evaluate`, for its hooks to measure."""

from collections.abc import Mapping, Sequence

from selfplay.core.episode import Player
from selfplay.core.plugins import Spec
from selfplay.evaluation.hooks.hook import Hook, load_hooks
from selfplay.evaluation.hooks.runner import Subject, check_hooks
from selfplay.players.sources import ModelSource, Source
from selfplay.support.errors import SelfplayError


def hooks_for(specs: Sequence[Spec], measured: Mapping[str, Source]) -> list[Hook]:
    # A seat that holds several of a run's policies has no one adapter to measure.
    models = {
        key: source.model
        for key, source in measured.items()
        if isinstance(source, ModelSource) and len(source.adapters) <= 1
    }
    if specs and not models:
        raise SelfplayError("hooks measure a local language model, and no policy is one; seat a run, `base` or hf:ID")
    hooks = load_hooks(specs, "hooks")
    check_hooks(hooks, models)
    return hooks


def subjects_among(measured: Mapping[str, Player]) -> dict[str, Subject]:
    from selfplay.lm.player import ModelPlayer

    subjects, names = {}, dict[tuple[object, str], str]()
    for key, player in measured.items():
        if isinstance(player, ModelPlayer):
            name = names.setdefault((player.sampler, player.adapter.version), key)
            subjects[key] = Subject(name, player.sampler, player.adapter)
    return subjects
