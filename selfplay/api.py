"""The commands as Python functions.

Each takes settings as keywords, as mappings, or as the strings of a command line. A run stands for `from_run`.
"""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfplay.runs.folder import Callback, Row, RunFolder

if TYPE_CHECKING:
    from selfplay.commands.load_policy import LoadedPolicy
    from selfplay.results.comparison.compare import Comparison
    from selfplay.results.comparison.selection import Selection
    from selfplay.results.exploits.summary import Exploitation
    from selfplay.results.verdict import Verdict

Run = str | PathLike[str]
Overrides = Run | Mapping[str, Any]


def _composed(command: str, overrides: Sequence[Overrides], settings: Mapping[str, Any]) -> tuple[Row, list[str]]:
    from selfplay.commands.compose.composition import compose_config
    from selfplay.commands.compose.habits import as_overrides

    words = as_overrides(overrides, settings)
    return compose_config(command, words), words


def train(*overrides: Overrides, callbacks: Sequence[Callback] = (), **settings: Any) -> RunFolder:
    """Train, as in `train(env="kuhn", rounds=2, algorithm={"kl": 0.1}, quiet=True)`. Given a run, branch from it.

    Each callback gets every row of `metrics.jsonl` as it is written, and by returning True ends the run after that
    round. The result goes wherever a run's path does, and its `metrics` are those rows.
    """
    from selfplay.commands.train import run_training

    values, words = _composed("train", overrides, settings)
    return run_training(values, command_line=words, callbacks=[callbacks] if callable(callbacks) else callbacks)


def evaluate(*overrides: Overrides, **settings: Any) -> RunFolder:
    """Measure a run or any players on held-out matches, as in `evaluate(run, games=200, players={"good": "bayes"})`."""
    from selfplay.commands.evaluate import run_evaluation

    values, words = _composed("evaluate", overrides, settings)
    return run_evaluation(values, command_line=words)


def compare(
    *runs: "Selection",
    metric: str | None = None,
    policy: str | None = None,
    lower_is_better: bool | None = None,
    anyway: bool = False,
) -> list["Comparison"]:
    """Compare each run with the first. A list stands for a group of seeds. Each result prints as a sentence."""
    from selfplay.results.comparison.compare import compare

    return compare(runs, metric, policy, lower_is_better, anyway)


def exploit(
    *targets: "Selection | Mapping[str, Any]",
    policy: str | None = None,
    matches: int | None = None,
    metric: str | None = None,
    **settings: Any,
) -> "Exploitation":
    """Train a fresh attacker against each target, as in `exploit(f"{run}@start", run, policy="user", matches=2000)`.

    Targets are named as in `compare`, or as players. Settings are the attacker's. The result prints as a few lines.
    """
    from selfplay.commands.compose.habits import as_overrides
    from selfplay.commands.compose.targets import is_override
    from selfplay.commands.exploit import run_exploit

    overrides = [word for word in targets if isinstance(word, Mapping) or is_override(word)]
    selections: list[Any] = [word for word in targets if word not in overrides]
    return run_exploit(selections, policy, as_overrides(overrides, settings), matches, metric)


def verdict(run: Run) -> "Verdict":
    """Say which side of a run gained, against whom and by how much. The result prints as a few lines."""
    from selfplay.results.verdict import verdict_of

    return verdict_of(RunFolder(Path(run).expanduser()))


def load_policy(run: Run, policy: str | None = None, *, greedy: bool = True, **settings: Any) -> "LoadedPolicy":
    """Load a policy of a run, of `"RUN@best"` or of an export, which then answers a prompt or a list of them.

    `settings` are those of `selfplay play`, such as `sampling={"max_tokens": 200}`.
    """
    from selfplay.commands.load_policy import LoadedPolicy

    return LoadedPolicy(fspath(run), policy, greedy, settings)


def cross_play(*overrides: Overrides, **settings: Any) -> list[Row]:
    """Play every round against every round, as in `cross_play(runs=[run], games=100)`. Each cell gives a row."""
    from selfplay.commands.crossplay import run_crossplay

    runs = [word for word in overrides if isinstance(word, PathLike)]
    others = [word for word in overrides if not isinstance(word, PathLike)]
    return run_crossplay(_composed("crossplay", others, ({"runs": runs} if runs else {}) | settings)[0])


def estimate(*overrides: Overrides, **settings: Any) -> dict[str, float]:
    """Take a few steps of the run that `train` would start, and return its memory and hours."""
    from selfplay.commands.estimate import run_estimate

    return run_estimate(_composed("train", overrides, settings)[0])
