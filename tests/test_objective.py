"""A job hands a sweeper a validation figure."""

import pytest
import yaml
from helpers import SMOKE, launch, runs_in

from selfplay import SelfplayError
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.train import run_trial
from selfplay.config.sections import ObjectiveConfig
from selfplay.training.sweep_objective import objective_of


def figures(run, metric):
    return {(row["policy"], row["round"]): row["mean"] for row in run.metrics if row.get("metric") == metric}


@pytest.mark.slow
def test_optuna_finds_the_best_of_its_trials_and_a_repeated_search_trains_nothing(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=tpe", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.n_startup_trials=2"]
    search += [
        "algorithm.entropy=interval(0,0.1)",
        "objective.metric=exploitability",
        "hydra.sweeper.direction=minimize",
    ]
    for finished in (0, 4):
        result = launch("train", "-m", *SMOKE, "env=kuhn", *search, f"hydra.sweep.dir={tmp_path}")
        assert (result.returncode, result.stdout.count("Already finished")) == (0, finished), result.stderr
        trials = {figures(run, "exploitability")["player", 1]: run.config()["algorithm"] for run in runs_in(tmp_path)}
        best = yaml.safe_load((file := tmp_path / "optimization_results.yaml").read_text())
        assert (len(trials), best["best_value"]) == (4, min(trials))
        assert best["best_params"] == {
            f"algorithm.{key}": trials[min(trials)][key] for key in ("learning_rate", "entropy")
        }
        file.unlink()


def test_the_objective_is_a_validation_figure_of_the_chosen_policy_and_round(smoke_run):
    returns, best = figures(smoke_run, "validation_return"), smoke_run.info()["best"]["evil"]["round"]
    assert objective_of(smoke_run, ObjectiveConfig()) == pytest.approx((returns["good", 2] + returns["evil", 2]) / 2)
    assert objective_of(smoke_run, ObjectiveConfig(policy="evil", round="best")) == returns["evil", best]
    assert figures(smoke_run, "unreadable_rate")
    with pytest.raises(SelfplayError, match=r"Valid: return, win_rate$"):
        objective_of(smoke_run, ObjectiveConfig(metric="unreadable_rate"))  # this run has only its test figure


def test_any_metric_of_the_game_can_be_the_objective(tmp_path):
    values = compose_config(
        "train", [*SMOKE, "env=kuhn", "objective.metric=unreadable_rate", f"run_dir={tmp_path}/run"]
    )
    objective = run_trial("train", values, "minimize")
    assert objective == figures(runs_in(tmp_path)[0], "validation_unreadable_rate")["player", 1]


@pytest.mark.parametrize(
    ("overrides", "direction", "words"),
    [
        (["env=kuhn", "objective.metric=exploitability"], "maximize", "hydra.sweeper.direction=minimize"),
        ([], "minimize", "hydra.sweeper.direction=maximize"),
        (["objective.policy=god"], "maximize", "Did you mean 'good'"),
        (["evaluation.validation_games=0"], "maximize", "validation_games"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_it_trains(tmp_path, overrides, direction, words):
    with pytest.raises(SelfplayError, match=words):
        run_trial("train", compose_config("train", [*SMOKE, *overrides, f"run_dir={tmp_path}/run"]), direction)
    assert not runs_in(tmp_path)
