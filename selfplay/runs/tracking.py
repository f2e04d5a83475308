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
from selfplay.core.errors import SelfplayError
from selfplay.runs.folder import Row, RunFolder

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30
POSITION = ("kind", "stage", "round", "phase", "step", "policy", "level")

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
            for key in sorted(row.keys() - POSITION):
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
def tracking(settings: LoggerConfig, folder: RunFolder) -> Iterator[Recorder]:
    """Yield a function that logs one round. The W&B run ends as this block does, failed or finished."""
    run = None
    if (mode := resolve_mode(settings.mode)) != "disabled":
        with _never_fatal():
            run = _start(mode, settings, folder)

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


def replay(folder: RunFolder) -> str:
    """Log the finished rounds of `metrics.jsonl` as one W&B run, and say where that is."""
    info, rows = folder.info(), folder.metrics
    settings = LoggerConfig.read(folder.config()["logger"], "logger")
    mode = "online" if resolve_mode("auto") == "online" else "offline"
    try:
        run = _start(mode, settings, folder)
        sent = run.summary.get("round", -1) if run.resumed else -1
        for number in range(sent + 1, info.get("rounds_done", -1) + 1):
            run.log({"round": number, **round_summary(rows, number)})
        where = run.url if mode == "online" else f"no W&B key, so it is offline in {Path(run.dir).parent}"
        run.finish(exit_code=int(info["status"] == "failed"))
    except Exception as error:  # W&B's errors have no common base
        raise SelfplayError(f"cannot send {folder.path} to W&B: {error}") from None
    return where


def _start(mode: Any, settings: LoggerConfig, folder: RunFolder) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    run = wandb.init(
        mode=mode,
        project=settings.project,
        entity=settings.entity,
        group=settings.group,
        dir=folder.path,
        id=folder.info()["id"],
        name=folder.path.resolve().name,
        config=folder.config(),
        resume="allow" if mode == "online" else None,
        settings=wandb.Settings(
            silent=True, console="off", init_timeout=PATIENCE_SECONDS, finish_timeout=PATIENCE_SECONDS
        ),
    )
    run.define_metric("*", step_metric="round")
    return run


@contextmanager
def _never_fatal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B failed, and the run goes on with its own metrics.jsonl: %s", error)
