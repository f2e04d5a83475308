"""The metric that a job returns to a sweeper: always from validation, never from the test split."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from selfplay.config.sections import ObjectiveConfig
from selfplay.results.comparison.selection import Stage
from selfplay.runs.folder import RunFolder
from selfplay.runs.records import lower_is_better
from selfplay.support.errors import SelfplayError, unknown
from selfplay.training.experiment import Experiment

_VALIDATION = "validation_"


def check_objective(values: Mapping[str, Any], direction: str | None) -> None:
    """Refuse, before any training, an objective that cannot be measured or would be driven the wrong way."""
    experiment = Experiment.read(values)
    game, config = experiment.game, experiment.config
    metric, policy = config.objective.metric.removeprefix(_VALIDATION), config.objective.policy
    if policy is not None and policy not in experiment.owners:
        raise SelfplayError(f"objective.policy: {unknown('policy', policy, experiment.owners)}")
    if not config.evaluation.validation_games and not game.deals():
        raise SelfplayError("objective.metric is measured on validation, so evaluation.validation_games must not be 0")
    info = {"policies": game.policies, "lower_is_better": game.lower_is_better}
    names = [policy] if policy else experiment.owners
    low = {name: lower_is_better(info, {"policy": name, "metric": metric}) for name in names}
    if len(set(low.values())) > 1:
        raise SelfplayError(f"only some policies want {metric} low, so set objective.policy to one of {', '.join(low)}")
    if any(low.values()) and direction == "maximize":
        raise SelfplayError(f"a lower {metric} is better, so add hydra.sweeper.direction=minimize")
    if metric in ("return", game.headline) and not any(low.values()) and direction == "minimize":
        raise SelfplayError(f"a higher {metric} is better, so add hydra.sweeper.direction=maximize")


def objective_of(run: RunFolder, settings: ObjectiveConfig) -> float:
    """Load the metric from the run's folder, as the mean over its policies unless one is named."""
    stage, metric = Stage(run, settings.round), settings.metric.removeprefix(_VALIDATION)
    # An exact metric is computed over all deals, so it uses up no test cases.
    candidates = {
        (row["policy"], row["metric"].removeprefix(_VALIDATION)): row["metric"]
        for row in stage.rows
        if (row["metric"].startswith(_VALIDATION) or row["opponent"] == "best_response")
        and settings.policy in (None, row["policy"])
        and not row["metric"].startswith("bot_")
    }
    if not (rows := [stage.row(policy, stored) for (policy, name), stored in candidates.items() if name == metric]):
        measured = unknown("validation metric", metric, {name for _, name in candidates})
        raise SelfplayError(f"objective.metric in {run.path}: {measured}")
    return fmean(row["mean"] for row in rows)
