"""Loads one evaluation metric with its per-case values, as the paired test takes it."""

from selfplay.evaluation.differences import Result
from selfplay.evaluation.intervals import Estimate, average, case_means, range_of
from selfplay.results.comparison.selection import Stage
from selfplay.runs.folder import Row

_RETURNS = ("return", "sampled_return", "greedy_return", "bot_return")


def result_of(stage: Stage, row: Row) -> Result:
    is_return = row["metric"].removeprefix("validation_") in _RETURNS
    declared = stage.info.get("return_range") if is_return else None
    result = _load(stage, row)
    return result._replace(bounds=(declared[0], declared[1])) if declared else result


def _load(stage: Stage, row: Row) -> Result:
    seed = stage.config["seed"]
    if values := stage.values(row):
        return Result.of_cases(seed, case_means(values))
    if "hook" in row and row["low"] == row["high"]:
        return Result(seed, row["mean"], error=float("inf"))
    estimate = Estimate(*(row[key] for key in Estimate._fields))
    if estimate.games and estimate.low == estimate.high:  # as earlier releases wrote for matches that all agreed
        estimate = average([estimate.mean] * estimate.games, range_of([estimate.mean]))
    return Result.of_estimate(seed, estimate)
