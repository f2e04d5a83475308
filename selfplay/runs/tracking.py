"""Round metrics in Weights & Biases. It never prompts, and its failures never stop a run."""

import logging
import netrc
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from selfplay.config import LoggerConfig
from selfplay.runs.folder import Row

log = logging.getLogger(__name__)

_POSITION = ("kind", "stage", "round", "phase", "step", "policy")

Recorder = Callable[[Mapping[str, float]], None]


def round_summary(rows: Iterable[Row], round_number: int) -> dict[str, float]:
    """A round's evaluation, and the mean over its steps of each training metric."""
    summary: dict[str, float] = {}
    steps = defaultdict(list)
    for row in rows:
        if row["round"] == round_number and row["kind"] == "eval":  # at round 0, the warm start's rows come last
            name = f"eval/{row['policy']}/{row['metric']}"
            summary |= {name: row["mean"], f"{name}_low": row["low"], f"{name}_high": row["high"]}
        elif row["round"] == round_number and row["stage"] == "round":
            for key in sorted(row.keys() - _POSITION):
                steps[f"train/{row['policy']}/{key}"].append(row[key])
    return summary | {name: fmean(values) for name, values in steps.items()}


def resolve_mode(mode: str) -> str:
    """Online only with a key, because W&B would otherwise ask for one."""
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE") or "online"
    elif mode == "online" and not _has_key():
        log.warning("logger.mode=online needs WANDB_API_KEY or `wandb login`; logging offline instead")
    return "offline" if mode == "online" and not _has_key() else mode


def _has_key() -> bool:
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        if host in netrc.netrc(os.environ.get("NETRC")).hosts:
            return True
    return bool(os.environ.get("WANDB_API_KEY"))


@contextmanager
def tracking(settings: LoggerConfig, folder: Path, run_id: str, config: Mapping[str, Any]) -> Iterator[Recorder]:
    """Yield a function that logs one round. The W&B run ends as this block does, failed or finished."""
    run = None
    if (mode := resolve_mode(settings.mode)) != "disabled":
        with _never_fatal():
            run = _start(mode, settings, folder, run_id, config)

    def record(values: Mapping[str, float]) -> None:
        if run:
            with _never_fatal():
                run.log(dict(values))

    exit_code = 1
    try:
        yield record
        exit_code = 0
    finally:
        if run:  # without this, the next job of a sweep would get the same run
            with _never_fatal():
                run.finish(exit_code=exit_code)


def _start(mode: Any, settings: LoggerConfig, folder: Path, run_id: str, config: Mapping[str, Any]) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    run = wandb.init(
        mode=mode,
        project=settings.project,
        entity=settings.entity,
        dir=folder,
        id=run_id,
        name=folder.resolve().name,
        config=dict(config),
        resume="allow" if mode == "online" else None,
        settings=wandb.Settings(silent=True, console="off", init_timeout=30),
    )
    run.define_metric("*", step_metric="round")
    return run


@contextmanager
def _never_fatal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B failed, and the run goes on with its own metrics.jsonl: %s", error)
