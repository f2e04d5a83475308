"""Sends a run to Weights & Biases. It never prompts, and its failures never stop a run."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from selfplay.config.sections import DEFAULT_PROJECT, LoggerConfig
from selfplay.results.wandb_logging import entries
from selfplay.results.wandb_logging.entries import round_summary, step_entry, training_steps, warm_start_entry
from selfplay.results.wandb_logging.settings import beside_callers_run, configured_mode, has_key, user_settings
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import as_written, hidden, hidden_in

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30
UPLOAD_SECONDS = 600
QUOTED_ERROR = 300
"""How many characters of a failed run's error the verdict quotes."""

Recorder = Callable[[Mapping[str, Any]], None]
"""Logs one entry, which has a `round`, a `train_step` or a `warm_start_step`, or is the `verdict`."""

_AXES = {"eval/*": "round", "train/*": "round", "step/*": "train_step", "warm_start/*": "warm_start_step"}


def resolve_mode(mode: str) -> str:
    """Resolve `auto` from the user's W&B settings. Go online only with a key, since W&B would prompt for one."""
    asked = configured_mode() if mode == "auto" else mode
    if asked != "online" or has_key():
        return asked
    if mode == "online":
        log.warning("logger.mode=online needs WANDB_API_KEY or `wandb login`; logging offline instead")
    return "offline"


class _WandbRun:
    def __init__(self, mode: Any, settings: LoggerConfig, folder: RunFolder) -> None:
        defaults = user_settings()
        import wandb

        self._folder, self._settings = folder, settings
        self.patience = UPLOAD_SECONDS if settings.artifacts else PATIENCE_SECONDS
        labels = {
            "group": settings.group or defaults.run_group,
            "name": settings.name or defaults.run_name or folder.path.resolve().name,
            "tags": settings.tags or defaults.run_tags,
            "notes": settings.notes or defaults.run_notes,
        }
        with beside_callers_run() as has_caller:
            self.run: Any = wandb.init(
                mode=mode,
                project=settings.project or defaults.project or DEFAULT_PROJECT,
                entity=settings.entity or defaults.entity,
                dir=os.environ.get("WANDB_DIR") or folder.path.resolve(),  # its service may work elsewhere
                id=folder.info()["id"],
                config=as_written(folder.config()),
                resume="allow" if mode == "online" else None,
                reinit="create_new" if has_caller else "default",
                settings=wandb.Settings(
                    silent=True, console="off", init_timeout=PATIENCE_SECONDS, finish_timeout=self.patience
                ),
                **hidden_in(labels),
            )
        for pattern, axis in _AXES.items():
            self.run.define_metric(pattern, step_metric=axis)
        self.sent = {axis: self.run.summary.get(axis, -1) if self.run.resumed else -1 for axis in _AXES.values()}
        """The last value that an earlier process logged on each axis."""

    def log(self, values: Mapping[str, Any]) -> None:
        if "verdict" in values:
            self.run.summary.update({"verdict": self._without_error(hidden(values["verdict"]))})
        # A restart takes the steps after its checkpoint again.
        elif "train_step" not in values or values["train_step"] > self.sent["train_step"]:
            self.run.log(dict(values))

    def _without_error(self, verdict: str) -> str:
        """Remove the error text unless matches are sent too, since it may quote a row or a reply."""
        error = self._folder.info().get("error")
        if error and not self._settings.matches:
            return verdict.replace(error[:QUOTED_ERROR], "see run.json")
        return verdict

    def attach(self, round_number: int) -> None:
        """Send a round's sample matches and adapters, if asked to. Unlike numbers, these wait for the server."""
        import wandb

        with _never_fatal(f"W&B did not take the matches or adapters of round {round_number}"):
            if self._settings.matches and (matches := entries.sample_matches(self._folder, round_number)):
                self.run.log({"matches": wandb.Table(columns=list(entries.MATCH_COLUMNS), data=matches)})
            if self._settings.artifacts:
                self._log_adapters(round_number)

    def _log_adapters(self, round_number: int) -> None:
        import wandb

        inside = self._folder.path.resolve()
        for policy in sorted(self._folder.snapshot_folder(round_number).glob("*/")):
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"{self.run.id}-{policy.name}")
            artifact = wandb.Artifact(name, type="model", metadata={"policy": policy.name, "round": round_number})
            for file in sorted(policy.iterdir()):
                if file.is_file() and file.resolve().is_relative_to(inside):  # a link must not upload other files
                    artifact.add_file(str(file))
            self.run.log_artifact(artifact, aliases=["latest", f"round-{round_number}"])


@contextmanager
def tracking(settings: LoggerConfig, folder: RunFolder) -> Iterator[Recorder]:
    """Yield a function that logs one entry. The W&B run ends as this block does, failed or finished."""
    tracked = None
    with _never_fatal():
        if (mode := resolve_mode(settings.mode)) != "disabled":
            tracked = _WandbRun(mode, settings, folder)

    if tracked is None:
        yield lambda values: None
        return
    rounds: SimpleQueue[int | None] = SimpleQueue()

    def attach_each() -> None:
        while (round_number := rounds.get()) is not None:
            tracked.attach(round_number)

    def record(values: Mapping[str, Any]) -> None:
        with _never_fatal():
            tracked.log(values)
        if "round" in values:
            rounds.put(int(values["round"]))

    attaching, exit_code = Thread(target=attach_each, daemon=True), 1
    attaching.start()
    try:
        yield record
        exit_code = 0
    finally:
        rounds.put(None)
        attaching.join(tracked.patience)
        with suppress(Empty):
            while rounds.get_nowait() is not None:  # what an outage has left waiting
                pass
        rounds.put(None)
        with _never_fatal():  # without this, the next job of a sweep would get the same run
            tracked.run.finish(exit_code=exit_code)


def replay(folder: RunFolder, settings: LoggerConfig, verdict: str = "") -> str:
    """Send the finished rounds as one W&B run, and return where that is."""
    info, rows = folder.info(), folder.metrics
    steps = [(0, warm_start_entry(row)) for row in rows if (row["kind"], row["stage"]) == ("train", "warm_start")]
    steps += [(step[0]["round"], step_entry(step, n)) for n, step in enumerate(training_steps(rows), start=1)]
    try:
        mode = resolve_mode("online" if settings.mode == "online" else "auto")
        if mode == "disabled":
            return "not sent, since W&B is disabled. Add logger.mode=online to send it all the same"
        tracked = _WandbRun(mode, settings, folder)
        for number in range(tracked.sent["round"] + 1, info.get("rounds_done", -1) + 1):
            for round_number, entry in steps:
                if round_number == number:
                    tracked.log(entry)
            tracked.log({"round": number, **round_summary(rows, number)})
            tracked.attach(number)
        if verdict:
            tracked.log({"verdict": verdict})
        run = tracked.run
        why = "W&B is set to offline (logger.mode=online overrules that)" if has_key() else "no W&B key"
        where = run.url if mode == "online" else f"{why}, so it is offline in {Path(run.dir).parent}"
        run.finish(exit_code=int(info["status"] == "failed"))
    except Exception as error:  # W&B's errors have no common base
        raise SelfplayError(f"cannot send {folder.path} to W&B: {error}") from None
    return where


@contextmanager
def _never_fatal(what: str = "W&B failed, and the run goes on with its own metrics.jsonl") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("%s: %s", what, hidden(str(error)))
