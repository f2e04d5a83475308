"""Joins a run's ranks and opens its folder."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from selfplay.cluster.launcher import launched_ranks, share_of_cores
from selfplay.cluster.process import out_of_memory, tuned
from selfplay.cluster.ranks import Ranks
from selfplay.config.commands import CommandConfig
from selfplay.config.nested import defaults_of
from selfplay.config.sections import ModelConfig
from selfplay.core.ablation import Ablation
from selfplay.core.game import Game
from selfplay.league.schedule import make_schedule
from selfplay.learn.algorithm import make_algorithm
from selfplay.results.display import Display
from selfplay.results.log_file import LOG_FILE
from selfplay.runs.folder import RunFolder
from selfplay.runs.writer import Onlooker, RunWriter, is_finished, open_run
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say


@contextmanager
def ranks_for(config: CommandConfig, models: Iterable[ModelConfig]) -> Iterator[Ranks]:
    with (
        _memory_explained(),
        tuned(config.threads or share_of_cores()),
        launched_ranks(config.model.device, config.distributed.timeout_seconds) as ranks,
    ):
        for model in models:
            from selfplay.lm.hub import check_available

            check_available(model)
        yield ranks


@contextmanager
def _memory_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if words := out_of_memory(error):
            raise SelfplayError(words) from None
        raise


def already_finished(ranks: Ranks, path: Path, command: str, resolved: Mapping[str, Any], game: Game) -> bool:
    if finished := ranks.leads and is_finished(RunFolder(path), command, resolved, game, _defaults(resolved, game)):
        say(f"Already finished: {path}")
    return ranks.from_leader(finished)


@contextmanager
def opened(
    ranks: Ranks, path: Path, command: str, resolved: Mapping[str, Any], game: Game
) -> Iterator[tuple[RunWriter, Display]]:
    config = {**resolved, "run_dir": str(path)}
    defaults, quiet = _defaults(resolved, game), not ranks.leads or resolved.get("quiet", False)
    opening = (
        open_run(path, command, config, game, defaults) if ranks.leads else nullcontext(Onlooker(path.expanduser()))
    )
    log_file = path.expanduser() / LOG_FILE if ranks.leads else None
    with opening as run, Display(quiet, resolved.get("verbose", False), log_file) as display:
        ranks.gather(None)  # the leader has the folder, or has said why not
        if not all(ranks.gather((run.path / "run.json").exists())):
            raise SelfplayError(f"run_dir={path} must be on a file system that all nodes share")
        yield run, display


def _defaults(resolved: Mapping[str, Any], game: Game) -> dict[str, Any]:
    defaults = {"env": defaults_of(game.options_type) | defaults_of(Ablation)}
    for section, make in (("algorithm", make_algorithm), ("schedule", make_schedule)):
        if section in resolved:
            defaults[section] = defaults_of(type(make(resolved[section])))
    return defaults


def new_folder(label: str) -> Path:
    return Path("outputs") / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
