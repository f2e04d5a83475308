"""Several runs as tidy tables, grouped by what differs between them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from selfplay.config import is_operational
from selfplay.core.errors import SelfplayError
from selfplay.runs.folder import Row, RunFolder, flat
from selfplay.runs.tables import stage_name

if TYPE_CHECKING:
    from pandas import DataFrame

COSTS = ("round", "matches", "tokens", "hours")


class Runs(NamedTuple):
    """Every table has the columns `run`, `group` and `seed`."""

    runs: "DataFrame"
    """A row for each run: its status, setting and headline metric, and each config key."""
    evaluations: "DataFrame"
    """The `eval` rows, with the matches, tokens and hours of training up to each."""
    steps: "DataFrame"
    """The `train` rows."""


def find_runs(path: Path) -> list[RunFolder]:
    """The run, or those of a sweep that got as far as a config."""
    folders = [path] if (path / "run.json").exists() else sorted(file.parent for file in path.glob("*/run.json"))
    if not (runs := [RunFolder(folder) for folder in folders if (folder / "config.yaml").exists()]):
        raise SelfplayError(f"{path} is neither a run folder nor a folder of runs")
    return runs


def _is_minor(key: str) -> bool:
    return key != "rounds" and is_operational(key)


def _group_names(configs: Sequence[dict[str, Any]]) -> list[str]:
    """By the fewest keys that tell them apart, so that `algorithm.name` stands for all that follows from it."""
    keys = sorted({key for own in configs for key in own}, key=lambda key: (not key.endswith(".name"), key))
    names = [""] * len(configs)
    for key in sorted(set(keys) - {"seed", "run_dir"}, key=lambda key: (_is_minor(key), keys.index(key))):
        seeds = {(name, own["seed"]) for name, own in zip(names, configs, strict=True)}
        if not _is_minor(key) or len(seeds) < len(configs):  # two runs of one seed must not pass for two seeds
            finer = [f"{name} {key}={own.get(key)}".strip() for name, own in zip(names, configs, strict=True)]
            names = finer if len(set(finer)) > len(set(names)) else names
    return [name or "all" for name in names]


def _with_costs(rows: Sequence[Row]) -> Iterator[Row]:
    spent: Counter[str] = Counter(dict.fromkeys(COSTS[1:], 0))
    last_step = None
    for row in rows:
        step = tuple(row.get(key) for key in ("stage", "round", "phase", "step"))
        if row["kind"] == "eval":
            yield row | {"label": stage_name(row)} | dict(spent)
        elif step != last_step or row["stage"] != "round":  # policies that learn together share a step's cost
            hours = row.get("seconds", 0) / 3600
            spent.update(matches=row.get("matches_played", 0), tokens=row.get("tokens_computed", 0), hours=hours)
        last_step = step


def load_runs(*paths: str | Path) -> Runs:
    """Each path is a run's folder or a sweep's."""
    from pandas import DataFrame

    folders = [run for path in paths for run in find_runs(Path(path).expanduser())]
    configs = [dict(flat(run.config())) for run in folders]
    runs, evaluations, steps = [], [], []
    for run, config, group in zip(folders, configs, _group_names(configs), strict=True):
        info, rows, key = run.info(), run.metrics, {"run": str(run.path), "group": group, "seed": config["seed"]}
        runs.append(key | {name: info.get(name) for name in ("status", "setting", "headline", "rounds_done")} | config)
        evaluations += [key | row for row in _with_costs(rows)]
        steps += [key | row for row in rows if row["kind"] == "train"]
    return Runs(DataFrame(runs), DataFrame(evaluations), DataFrame(steps))
