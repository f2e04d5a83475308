"""The learning rate warms up and decays as under transformers' `Trainer`."""

import pytest
import torch
from helpers import SMOKE
from transformers import TrainingArguments, get_scheduler

import selfplay
from selfplay import SelfplayError
from selfplay.commands.compose.composition import compose_config
from selfplay.learn.algorithm import make_algorithm
from selfplay.training.experiment import Experiment

STEPS = 13


@pytest.mark.parametrize("warmup", [0, 3, 0.1, 20])
@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        ({}, "constant_with_warmup", None),
        ({"shape": "linear"}, "linear", None),
        ({"shape": "cosine"}, "cosine", None),
        ({"shape": "cosine", "learning_rate": 0.1}, "cosine_with_min_lr", {"min_lr_rate": 0.1}),
        ({"shape": "linear", "learning_rate": 0.1}, "polynomial", {"lr_end": 2e-4}),
    ],
)
def test_every_step_has_the_rate_that_transformers_gives_it(tmp_path, ours, name, options, warmup):
    arguments = TrainingArguments(tmp_path, warmup_steps=warmup, use_cpu=True)
    optimizer, theirs = torch.optim.SGD([torch.zeros(1)], lr=2e-3), []
    scheduler = get_scheduler(name, optimizer, arguments.get_warmup_steps(STEPS), STEPS, options)
    for _ in range(STEPS):
        theirs.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    anneal = {"steps": STEPS, "warmup_steps": warmup, **ours}
    algorithm = make_algorithm({"name": "grpo", "learning_rate": 2e-3, "anneal": anneal})
    assert [algorithm.after(step).learning_rate for step in range(STEPS)] == pytest.approx(theirs)


def test_a_decay_stays_at_its_end():
    algorithm = make_algorithm({"name": "grpo", "anneal": {"steps": 4, "shape": "cosine", "learning_rate": 0.5}})
    assert {algorithm.after(step).learning_rate for step in range(4, 12)} == {algorithm.learning_rate / 2}


def test_the_horizon_is_each_policys_steps_in_the_run():
    phases = "schedule.phases=[{learners:[good],steps:3},{learners:[good,evil],steps:2}]"
    experiment = Experiment.read(compose_config("train", [*SMOKE, phases, "rounds=2", "algorithm.anneal.shape=cosine"]))
    assert {name: own.algorithm.anneal.steps for name, own in experiment.policies.items()} == {"good": 10, "evil": 4}


def test_more_rounds_stretch_the_decay_and_no_round_runs_at_a_rate_of_0(tmp_path):
    words = "env=kuhn", "model=lookup", "experiment=smoke", "logger=none", "algorithm.learning_rate=1"
    words += "algorithm.anneal.shape=linear", "algorithm.anneal.learning_rate=1"
    selfplay.train(*words, "algorithm.anneal.steps=0", f"run_dir={tmp_path / 'run'}")
    run = selfplay.train(f"run_dir={tmp_path / 'run'}", "rounds=2")
    assert [row["learning_rate"] for row in run.metrics if "phase" in row] == [1, 0.5, 0.5, 0.25]
    with pytest.raises(SelfplayError, match="0 from then on, but player would take 4 steps"):
        selfplay.train(*words, "algorithm.anneal.steps=3", "rounds=2", f"run_dir={tmp_path / 'other'}")
