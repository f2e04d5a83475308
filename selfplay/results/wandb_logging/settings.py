"""Reads the user's W&B settings: from its files, from the environment and from the calling program."""

import netrc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_LOCAL_MODES = {"disabled": "disabled", "offline": "offline", "dryrun": "offline"}
"""The modes that send nothing, the strictest first."""
_AGENTS_SETTINGS = ("sweep_id", "sweep_param_path", "launch")


def configured_mode() -> str:
    """Return `online`, `offline` or `disabled`. Where W&B's settings disagree, the one that sends less holds."""
    if os.environ.get("WANDB_MODE") == "disabled" or os.environ.get("WANDB_DISABLED", "").lower() in ("true", "1"):
        return "disabled"  # known without the time that importing W&B takes
    modes = {user_settings().mode}
    if folder := os.environ.get("WANDB_DIR"):  # where `wandb offline` then writes
        modes.add(_from_files_and_environment(folder).mode)
    if (run := _callers_run()) is not None:
        modes.add(run.settings.mode)
    return next((meant for mode, meant in _LOCAL_MODES.items() if mode in modes), "online")


def user_settings() -> Any:
    session = _session()
    if session.settings_if_loaded is not None and not session.did_environment_change():
        return session.settings  # which also holds what was passed to `wandb.setup` or `wandb.login`
    return _from_files_and_environment(str(Path.cwd()))


def has_key() -> bool:
    settings = user_settings()
    with suppress(OSError, netrc.NetrcParseError):
        if urlsplit(settings.base_url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts:
            return True
    return bool(settings.api_key or settings.identity_token_file)


@contextmanager
def beside_callers_run() -> Iterator[bool]:
    """Yield whether the calling program has a run open. Under `wandb.agent`, a new run would be given that one's id."""
    if _callers_run() is None:
        yield False
        return
    settings = _session().settings
    agents = {name: getattr(settings, name) for name in _AGENTS_SETTINGS}
    try:
        for name in agents:
            setattr(settings, name, type(settings).model_fields[name].default)
        yield True
    finally:
        for name, value in agents.items():
            setattr(settings, name, value)


def _callers_run() -> Any:
    return _session().most_recent_active_run or sys.modules["wandb"].run


def _session() -> Any:
    if "wandb" not in sys.modules:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from wandb.sdk.wandb_setup import singleton

    if singleton().settings_if_loaded is None:  # later, W&B would warn that its environment has changed
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if "weave" not in sys.modules:  # or W&B advertises it to every program that imports `openai`
            os.environ.setdefault("WANDB_DISABLE_WEAVE", "true")
    return singleton()


def _from_files_and_environment(folder: str) -> Any:
    """Reload the settings as W&B does, which itself loads them only once in a process."""
    import wandb

    system = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser() / "settings"
    settings = wandb.Settings(root_dir=folder, settings_system=str(system), silent=True)
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    return settings
