"""Reads on which base model a run trained each of its policies."""

from typing import NamedTuple

from selfplay.config.sections import ModelConfig
from selfplay.runs.folder import RunFolder
from selfplay.runs.places import located_config


class StoredBase(NamedTuple):
    section: str
    """The config's section that names it: `model`, or `policies.NAME.model`."""
    model: ModelConfig
    revision: str | None
    """The commit that the run loaded from the hub."""
    fingerprint: str | None
    """The digest of its weights, if they were in a local folder."""


def base_of(run: RunFolder, policy: str = "") -> StoredBase:
    """Return a policy's base: its own, or else the run's `model`."""
    config, section = located_config(run), "model"
    model = ModelConfig.read(config["model"], section)
    if policy in run.own_bases():
        section = f"policies.{policy}.model"
        model = model.with_departures(config["policies"][policy]["model"], section)
    place = run.info().get("places", {}).get(f"{section}.name", {})
    return StoredBase(section, model, run.revisions().get(section), place.get("fingerprint"))
