"""Loads runs as pandas tables, grouped by the config keys in which they differ."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from selfplay.config.operational import is_operational
from selfplay.results.tables import stage_name
from selfplay.runs.completions import Completions
from selfplay.runs.folder import Row, RunFolder, flat
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

COSTS = ("round", "matches", "tokens", "hours")


class _Tables(NamedTuple):
    runs: "DataFrame"
    """One row per run, with its status, setting, headline metric and config keys."""
    evaluations: "DataFrame"
    """The `eval` rows, with the matches, tokens and hours of training up to each."""
    steps: "DataFrame"
    """The `train` rows."""


class Runs(_Tables):
    """Unpacks as `runs, evaluations, steps`. Every table has the columns `run`, `group` and `seed`."""

    def finished(self) -> "Runs":
        """Keep the runs that have finished, under the same group names."""
        paths = self.runs.loc[self.runs["status"] == "finished", "run"]
        return Runs(*(table[table["run"].isin(paths)] if len(table) else table for table in self))

    @cached_property
    def records(self) -> "DataFrame":
        """One row per held-out match, with a column per metric. The files are read on first use."""
        from pandas import DataFrame

        rows = [record["metrics"] | key | record for key, run in self._folders() for record in _described(run)]
        leading = [
            "run",
            "group",
            "seed",
            "stage",
            "round",
            "label",
            "policy",
            "role",
            "split",
            "match",
            "case",
            "text",
        ]
        metrics = dict.fromkeys(name for row in rows for name in row["metrics"] if name not in leading)
        return DataFrame(rows, columns=[*leading, *metrics])

    @cached_property
    def completions(self) -> "DataFrame":
        """One row per reply in a conversation game, in training and held out. The files are read on first use."""
        from pandas import concat

        frames, problems = [], []
        for key, run in self._folders():
            try:
                frame = Completions(run).frame()
            except SelfplayError as error:
                problems.append(str(error))
            else:
                frames.append(frame.assign(**key)[[*key, *frame.columns.drop(list(key), errors="ignore")]])
        if not frames:
            raise SelfplayError(problems[0] if problems else "there is no run to load")
        for problem in problems:
            log.warning("warning: %s", problem)
        return concat(frames, ignore_index=True)

    def _folders(self) -> list[tuple[Row, RunFolder]]:
        return [(key, RunFolder(Path(key["run"]))) for key in self.runs[["run", "group", "seed"]].to_dict("records")]


def _described(run: RunFolder) -> Iterator[Row]:
    """Add to each record its row's text, and the role or roles that its policy plays."""
    texts, policies = Completions(run).texts(), run.info()["policies"]
    for record in run.records():
        roles = [role for role, policy in policies.items() if record["policy"] in (role, policy)]
        described = {
            "label": stage_name(record),
            "role": ", ".join(roles) or None,
            "text": texts.get(record.get("case", "")),
        }
        yield described | record


def find_runs(path: Path) -> list[RunFolder]:
    """Return the run, or those of a sweep that got as far as a config. One that is damaged is named and left out."""
    if RunFolder(path).is_stored:
        return [_readable(path)]
    if (path / "run.json").is_file():  # as when a pattern names the jobs of a sweep
        info = RunFolder(path).info()
        log.warning("warning: %s is left out, since it never began: %s", path, info.get("error") or info["status"])
        return []
    runs = []
    for folder in sorted(folder for folder in path.glob("*") if RunFolder(folder).is_stored):
        try:
            runs.append(_readable(folder))
        except SelfplayError as error:
            log.warning("warning: a run is left out: %s", error)
    if not runs:
        raise SelfplayError(f"{path} is neither a run folder nor a folder of runs")
    return runs


def _readable(folder: Path) -> RunFolder:
    run = RunFolder(folder)
    run.config()  # raises if it is damaged
    return run


def _is_minor(key: str) -> bool:
    return key != "rounds" and is_operational(key)


def group_names(configs: Sequence[dict[str, Any]]) -> list[str]:
    """Name runs by the fewest keys that tell them apart, so that `algorithm.name` stands for all that follows it."""
    keys = {key for config in configs for key in config} - {"seed", "run_dir"}
    names = [""] * len(configs)
    for key in sorted(keys, key=lambda key: (_is_minor(key), not key.endswith(".name"), key)):
        seeds = {(name, config["seed"]) for name, config in zip(names, configs, strict=True)}
        if not _is_minor(key) or len(seeds) < len(configs):  # two runs of one seed must not pass for two seeds
            finer = [f"{name} {key}={config.get(key)}".strip() for name, config in zip(names, configs, strict=True)]
            names = finer if len(set(finer)) > len(set(names)) else names
    return [name or "all" for name in names]


def with_costs(rows: Sequence[Row]) -> Iterator[Row]:
    costs: Counter[str] = Counter(dict.fromkeys(COSTS[1:], 0))
    last_step = None
    for row in rows:
        step = tuple(row.get(key) for key in ("stage", "round", "phase", "step"))
        if row["kind"] == "eval":
            yield row | {"label": stage_name(row)} | dict(costs)
        elif step != last_step or row["stage"] != "round":  # policies that learn together share a step's cost
            hours = row.get("seconds", 0) / 3600
            costs.update(matches=row.get("matches_played", 0), tokens=row.get("tokens_computed", 0), hours=hours)
        last_step = step


def load_runs(*paths: str | Path) -> Runs:
    """Load runs as tables. Each path is a run's folder or a sweep's."""
    from pandas import DataFrame

    folders = [run for path in paths for run in find_runs(Path(path).expanduser())]
    if not folders:
        raise SelfplayError("there is no run to load")
    configs = [dict(flat(run.config())) for run in folders]
    runs, evaluations, steps = [], [], []
    for run, config, group in zip(folders, configs, group_names(configs), strict=True):
        info, rows, key = run.info(), run.metrics, {"run": str(run.path), "group": group, "seed": config["seed"]}
        about = {name: info.get(name) for name in ("setting", "headline", "rounds_done")}
        runs.append(key | {"status": run.status()} | about | config)
        evaluations += [key | row for row in with_costs(rows)]
        steps += [key | row for row in rows if row["kind"] == "train"]
    return Runs(DataFrame(runs), DataFrame(evaluations), DataFrame(steps))
