"""A sweep's folder: where it is, the name of each job's folder, and Hydra's record of the jobs that were planned."""

import re
from hashlib import blake2b
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from selfplay.runs.files import exists

MAX_FOLDER_NAME = 200
SUMMARY_FILE = "summary.csv"


class LaunchedSweep(Callback):
    """Learns the folder of this process's sweep. Hydra's own call at the end is left out once a job has failed."""

    folder: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        LaunchedSweep.folder = Path(config.hydra.sweep.dir)


def is_in_a_sweep(run: Path) -> bool:
    """Say whether the folder above has a sweep's page."""
    return all(exists(run.resolve().parent / name) for name in (SUMMARY_FILE, "report.html"))


def job_folder(overrides: str) -> str:
    """Turn the overrides into one file name. If they had to be changed for that, a digest keeps jobs apart."""
    name = re.sub(r"[^A-Za-z0-9_.,=+@~-]", "_", overrides)
    if name == overrides and len(name) <= MAX_FOLDER_NAME:
        return name or "defaults"
    return f"{name[: MAX_FOLDER_NAME - 9]}-{blake2b(overrides.encode(), digest_size=4).hexdigest()}"


def planned_jobs(sweep: Path) -> list[str]:
    """Name the folder of every job of a grid from Hydra's record, since one that never ran has no other trace."""
    try:
        launch = yaml.safe_load((sweep / "multirun.yaml").read_bytes())["hydra"]
        is_grid = launch["sweeper"]["_target_"].endswith("BasicSweeper") and not launch["sweeper"].get("params")
        if not (is_grid and launch["sweep"]["subdir"].startswith("${job_folder:")):
            return []
        unnamed = launch["job"]["config"]["override_dirname"]["exclude_keys"]
        overrides = OverridesParser.create().parse_overrides(launch["overrides"]["task"])
    except Exception:  # the folder is no sweep of Hydra's, or the record is damaged
        return []
    axes = [
        [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
        if override.is_sweep_override()
        else [f"{override.get_key_element()}={override.get_value_element_as_str()}"]
        for override in overrides
        if override.key_or_group not in unnamed
    ]
    return [job_folder(",".join(sorted(job))) for job in product(*axes)]
