"""Hydra: from overrides to a plain config. Only the entry points import this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from selfplay.commands.sweeps import job_folder
from selfplay.config import is_operational
from selfplay.core.errors import SelfplayError, unknown

_PACKAGED = Path(__file__).resolve().parents[1] / "conf"
CONFIG_DIR = _PACKAGED if _PACKAGED.is_dir() else _PACKAGED.parents[1] / "conf"


def config_name(command: str) -> str:
    return "config" if command in ("train", "estimate") else command


def _pick(key: object, table: Mapping[object, Any]) -> Any:
    """`${pick:KEY,{a:1,b:2}}`. A wrong key gets the first value, so that validation can name it."""
    return table.get(str(key), next(iter(table.values())))


OmegaConf.register_new_resolver("pick", _pick, replace=True)
OmegaConf.register_new_resolver("job_folder", job_folder, replace=True)


def compose_config(command: str, overrides: Sequence[str]) -> dict[str, Any]:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with _explained(), initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return plain(compose(config_name(command), list(overrides)))
    finally:
        GlobalHydra.instance().hydra = outer


def compose_sweep(command: str, overrides: Sequence[str]) -> list[dict[str, Any]]:
    """The config of each job that `-m` would start."""
    with _explained():
        axes = [
            [f"{own.get_key_element()}={value}" for value in own.sweep_string_iterator()]
            if own.is_sweep_override()
            else [own.input_line or ""]
            for own in OverridesParser.create().parse_overrides(list(overrides))
        ]
    return [compose_config(command, job) for job in product(*axes)]


def unswept_operational_keys(overrides: Sequence[str]) -> list[str]:
    with _explained():
        parsed = OverridesParser.create().parse_overrides(list(overrides))
    keys = [own.key_or_group for own in parsed if not own.is_sweep_override()]
    return [key for key in keys if is_operational(key) or key == "model.revision"]


def plain(config: DictConfig) -> dict[str, Any]:
    with _explained():
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def explain(error: BaseException) -> str:
    """Hydra's complaint, with the valid choices and without its search path."""
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return unknown(group, name, error.options)
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the override {error.override:.300}\n"
            "It must be key=value. Quote a value that holds = or other marks, as in \"players.evil='DIR/seed=0'\"."
        )
    cause = error.__cause__
    if (
        isinstance(cause, OmegaConfBaseException)
        and cause.key is not None
        and isinstance(cause.parent_node, DictConfig)
    ):
        section = str(cause.full_key).removesuffix(str(cause.key))
        keys = [f"{section}{key!s}" for key in cause.parent_node]
        if cause.key not in cause.parent_node:
            return (
                f"{unknown('key', cause.full_key, keys)}\nTo add a key that the YAML does not list, prefix it with +."
            )
    lines = str(error).partition("Config search path")[0].strip().splitlines()
    return "\n".join([*lines[:6], *([str(cause).partition("\n")[0]] if cause else [])])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise SelfplayError(explain(error)) from None
