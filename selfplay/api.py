"""These functions run the commands from Python."""

from typing import TYPE_CHECKING

from selfplay.runs.folder import Row, RunFolder

if TYPE_CHECKING:
    from selfplay.commands.compare import Comparison
    from selfplay.runs.selection import Selection


def train(*overrides: str) -> RunFolder:
    """Run `selfplay train` with these overrides. The result's `metrics` are the rows of `metrics.jsonl`."""
    from selfplay.commands.composition import compose_config
    from selfplay.commands.train import run_training

    return run_training(compose_config("train", overrides))


def evaluate(*overrides: str) -> RunFolder:
    """Run `selfplay evaluate` with these overrides."""
    from selfplay.commands.composition import compose_config
    from selfplay.commands.evaluate import run_evaluation

    return run_evaluation(compose_config("evaluate", overrides))


def compare(
    *runs: "Selection",
    metric: str | None = None,
    policy: str | None = None,
    lower_is_better: bool | None = None,
    anyway: bool = False,
) -> list["Comparison"]:
    """Run `selfplay compare`. A list stands for a group of seeds. Each result prints as a sentence."""
    from selfplay.commands.compare import compare

    return compare(runs, metric, policy, lower_is_better, anyway)


def cross_play(*overrides: str) -> list[Row]:
    """Run `selfplay crossplay` with these overrides. The result has a row for each cell."""
    from selfplay.commands.composition import compose_config
    from selfplay.commands.crossplay import run_crossplay

    return run_crossplay(compose_config("crossplay", overrides))


def estimate(*overrides: str) -> dict[str, float]:
    """Run `selfplay estimate` with these overrides."""
    from selfplay.commands.composition import compose_config
    from selfplay.commands.estimate import run_estimate

    return run_estimate(compose_config("train", overrides))
