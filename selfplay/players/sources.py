"""Reads what `players.<name>=` says, without loading anything heavy."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from selfplay.arena.seating import lineup_keys
from selfplay.config import ModelConfig
from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.game import Game
from selfplay.runs.folder import RunFolder


class ModelSource(NamedTuple):
    model: ModelConfig
    adapters: Mapping[str, Path]
    """The adapter folder for each policy; none for a bare model."""
    trained_on: str | None = None


Source = str | ModelSource
"""A string is a bot's name."""


def read_sources(game: Game, players: Mapping[str, str], model: ModelConfig) -> dict[str, Source]:
    sources = {}
    for key, spec in players.items():
        if key not in lineup_keys(game):
            raise SelfplayError(f"players.{key}: {unknown('policy, role or seat', key, lineup_keys(game))}")
        policies = [key] if key in game.policy_names else [game.policies[key]] if key in game.policies else None
        try:
            sources[key] = _read(game, spec, policies or list(game.policy_names), model)
        except SelfplayError as error:
            raise SelfplayError(f"players.{key}={spec}: {error}") from None
    return sources


def _read(game: Game, spec: str, policies: list[str], model: ModelConfig) -> Source:
    if spec in game.all_bots:
        return spec
    if spec == "base":
        return ModelSource(model, {})
    if spec.startswith("hf:"):
        return ModelSource(_other(model, spec.removeprefix("hf:")), {})
    path, snapshot = Path(spec).expanduser(), None
    if "@" in spec and not path.exists():
        path, snapshot = Path(spec.rpartition("@")[0]).expanduser(), spec.rpartition("@")[2]
    if (path / "run.json").is_file():
        run = RunFolder(path)
        adapters = {policy: run.adapter_folder(policy, snapshot) for policy in policies}
        trained = run.config()["model"]
        return ModelSource(_other(model, trained["name"], trained["revision"]), adapters, run.info()["setting"])
    if (path / "adapter_config.json").is_file() and snapshot is None:
        return ModelSource(_other(model, _base_of(path) or model.name), dict.fromkeys(policies, path))
    kinds = [
        *game.all_bots,
        "base",
        "hf:ID",
        "an adapter folder",
        "a run folder (DIR, DIR@warm_start, DIR@3, DIR@best)",
    ]
    raise SelfplayError(unknown("player", spec, kinds))


def _other(model: ModelConfig, name: str, revision: str | None = None) -> ModelConfig:
    if name == model.name and revision is None:
        return model
    return model.model_copy(update={"name": name, "revision": revision})


def _base_of(adapter: Path) -> str | None:
    try:
        name = json.loads((adapter / "adapter_config.json").read_bytes()).get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError) as error:
        raise SelfplayError(f"cannot read {adapter / 'adapter_config.json'}: {error}") from None
    return str(name) if name else None
