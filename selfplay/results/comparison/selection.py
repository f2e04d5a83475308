"""Finds the runs and stages that an argument of `selfplay compare` names, and loads a stage's metrics."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from selfplay.config.sections import SHARED
from selfplay.evaluation.differences import Result
from selfplay.evaluation.intervals import Estimate, average, case_means, range_of
from selfplay.results.comparison.runs import find_runs, group_names
from selfplay.results.tables import had_opponents
from selfplay.runs.folder import Row, RunFolder, flat, run_and_snapshot
from selfplay.runs.records import records_name
from selfplay.support.errors import SelfplayError, unknown

Member = str | PathLike[str]
Selection = Member | Sequence[Member]

_RETURNS = ("return", "sampled_return", "greedy_return", "bot_return")
_BETWEEN_MEMBERS = re.compile(r",(?![\w.+~@]+=|\*)")  # a job's folder is itself named key=value,key=value


class Stage:
    """A run at the stage that follows its `@`, or else at its best on validation, or else at its last."""

    def __init__(self, run: RunFolder, name: str | None = None) -> None:
        self.run, self.name = run, name
        self.info, self.config = run.info(), dict(flat(run.config()))
        self._records: dict[str, list[Row]] = {}

    def __str__(self) -> str:
        return f"{self.run.path}{_suffix(self.name)}"

    @cached_property
    def rows(self) -> list[Row]:
        """The `eval` rows of every stage."""
        return [row for row in self.run.metrics if row["kind"] == "eval"]

    def row(self, policy: str, metric: str) -> Row:
        by_stage = {_label(row): row for row in self.rows if (row["policy"], row["metric"]) == (policy, metric)}
        label = self._resolve(policy, list(by_stage))
        if label not in by_stage:
            stages = ", ".join(by_stage)
            raise SelfplayError(f"{self}: no {metric} of {policy} at '{label}'. It was measured at: {stages}")
        return by_stage[label]

    def _resolve(self, policy: str, labels: Sequence[str]) -> str:
        best = self.info.get("best", {})
        chosen = best.get(policy) or best.get(SHARED)
        label = self.name or ("best" if chosen else "last")
        if label == "best":
            if chosen is None:
                raise SelfplayError(f"{self}: no round of {policy} was chosen on validation")
            label = chosen.get("stage") or str(chosen["round"])
        if label == "last":
            return labels[-1] if labels else label
        if label in ("0", "warm_start"):  # a run that had no warm start began its rounds as it started
            return "warm_start" if any(row["stage"] == "warm_start" for row in self.rows) else "start"
        return label

    def had_opponents(self, row: Row) -> bool:
        """Return whether anyone else played in the matches behind a row, apart from officials."""
        return had_opponents(self.info, self.rows, row)

    def result(self, row: Row) -> Result:
        """Load a row's metric with its per-case values, as the paired test takes it."""
        seed = self.config["seed"]
        if values := self._values(row):
            result = Result.of_cases(seed, case_means(values))
        elif "hook" in row and row["low"] == row["high"]:
            result = Result(seed, row["mean"], error=float("inf"))
        else:
            estimate = Estimate(*(row[key] for key in Estimate._fields))
            if estimate.games and estimate.low == estimate.high:  # as earlier releases wrote if all matches agreed
                estimate = average([estimate.mean] * estimate.games, range_of([estimate.mean]))
            result = Result.of_estimate(seed, estimate)
        if row["metric"].removeprefix("validation_") in _RETURNS and (declared := self.info.get("return_range")):
            return result._replace(bounds=(declared[0], declared[1]))
        return result

    def _values(self, row: Row) -> list[tuple[str, float]]:
        """Return the case and the value of each match behind a row, or nothing if the run kept no records."""
        name, metric = records_name(row["stage"], row["round"]), row["metric"]
        if name not in self._records:  # a sweep's page compares each run with all the others
            self._records[name] = list(self.run.records(name))
        try:
            return [
                (str(record["case"]), float(record["metrics"][metric]))
                for record in self._records[name]
                if record["policy"] == row["policy"] and metric in record["metrics"]
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise SelfplayError(f"{self.run.path}/held_out/{name}.jsonl has a damaged record: {error!r}") from None


class Group(NamedTuple):
    """One side of a comparison: a single run, or the seeds of one experiment."""

    name: str
    stages: list[Stage]


def select(selection: Selection) -> list[Group]:
    """Return one group for a run, a list or a pattern, and each group of seeds for a sweep's folder."""
    if isinstance(selection, str | PathLike):
        name = str(selection)
        path, stage = run_and_snapshot(name)
        if path.is_dir():
            by_name = _by_group(path, stage)
            prefixes = {group: f"{path}:{group}" if len(by_name) > 1 else str(path) for group in by_name}
            return [Group(prefixes[group] + _suffix(stage), stages) for group, stages in by_name.items()]
        members = _BETWEEN_MEMBERS.split(str(path))
    else:
        members, stage = list(map(str, selection)), None
        name = ",".join(members)
    stages = [found for member in members for found in _stages_of(member, stage)]
    if not stages:
        raise SelfplayError("a group to compare needs at least one run")
    return [Group(name, stages)]


def _by_group(path: Path, stage: str | None) -> dict[str, list[Stage]]:
    stages, by_name = [Stage(run, stage) for run in find_runs(path)], defaultdict(list)
    for found, name in zip(stages, group_names([found.config for found in stages]), strict=True):
        by_name[name].append(found)
    return by_name


def _stages_of(member: str, default_stage: str | None) -> list[Stage]:
    path, stage = run_and_snapshot(member)
    stage = stage or default_stage
    sweep, colon, group = str(path).partition(":")
    if colon and not path.exists() and Path(sweep).is_dir():
        by_name = _by_group(Path(sweep), stage)
        if group not in by_name:
            raise SelfplayError(f"{sweep}: {unknown('group', group, by_name)}")
        return by_name[group]
    found = [] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207 (it may be absolute)
    matching = [folder for folder in found if folder.is_dir()]
    return [Stage(run, stage) for folder in matching or [path] for run in find_runs(folder)]


def _suffix(stage: str | None) -> str:
    return f"@{stage}" if stage else ""


def _label(row: Row) -> str:
    return str(row["round"]) if row["stage"] == "round" else row["stage"]
