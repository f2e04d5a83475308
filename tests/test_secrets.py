"""A value from `${oc.env:NAME}` reaches the user's code, and no file, name or message."""

import json
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import selfplay
from selfplay import SelfplayError, cli
from selfplay.commands.compose.composition import compose_config, plain
from selfplay.commands.compose.overrides import as_values
from selfplay.runs.folder import RunFolder
from selfplay.runs.trust import in_hydra_syntax
from selfplay.support import secrets

SECRET = "made-up-0f3a9c"
CODE = """
import os

def score(row, replies, options):
    key = os.environ["GRADER"]
    assert options == {"key": key, "headers": ["plain", f"Bearer {key}!"]}, "the reward was given something else"
    if row["prompt"].endswith("7"):
        raise ValueError(f"{key} was refused")
    return len(replies["assistant"][-1])

def bot(decision, seed):
    return "hi"
"""
OPTIONS = "{key:${oc.env:GRADER},headers:[plain,'Bearer ${oc.env:GRADER}!']}"
TASK = ("env=task", "env.data=rows.jsonl", f"env.reward={{name:grader.py:score,options:{OPTIONS}}}")
TRAIN = (*TASK, "model=tiny", "experiment=smoke", "warm_start.max_steps=0", "sampling.max_tokens=2", "rounds=1")
EVALUATE = (*TASK, "players.assistant=grader.py:bot", "games=12")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADER", SECRET)
    monkeypatch.setattr(secrets, "_references", {})
    monkeypatch.setattr(secrets, "_public", set())
    Path("grader.py").write_text(CODE)
    Path("rows.jsonl").write_text("".join(json.dumps({"prompt": f"Task {n}"}) + "\n" for n in range(200)))


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["selfplay", *words])
        status = 0
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code
        printed = "".join(capsys.readouterr())
        assert SECRET not in printed
        return status, printed

    return run


def holders(secret=SECRET):
    def holds(path):
        return secret in path.name or (path.is_file() and secret.encode() in path.read_bytes())

    return list(filter(holds, Path().rglob("*")))


def test_an_evaluation_keeps_it_out_of_its_folder_and_warnings(caplog):
    prompt = "+env.prompts.assistant='The word is ${oc.env:GRADER}.'"
    run = selfplay.evaluate(*EVALUATE, prompt, run_dir="run", logged_episodes=12, quiet=True)
    assert "${oc.env:GRADER} was refused" in caplog.text
    assert not holders() and SECRET not in caplog.text
    stored = {"key": "${oc.env:GRADER}", "headers": ["plain", "Bearer ${oc.env:GRADER}!"]}
    assert run.config()["env"]["reward"]["options"] == stored


@pytest.mark.slow
def test_a_run_goes_on_once_its_user_names_the_variable_again(command, monkeypatch):
    labels = ("logger.notes=${oc.env:GRADER}", "logger.matches=true", "env.max_failures=100")
    assert command("train", *TRAIN, *labels, "run_dir=run")[0] == 0
    monkeypatch.setenv("GRADER", rotated := "made-up-rotated-77")
    for line in (["resume", "run", "rounds=2"], ["branch", "run", "run_dir=branch"], ["evaluate", "run", "games=4"]):
        status, printed = command(*line, "++env.reward.name=grader.py:score")
        assert status == 1 and "environment variables that your command does not" in printed
        status, printed = command(*line, "++env.reward.name=grader.py:score", *shlex.split(printed.splitlines()[-1]))
        assert status == 0 and "something else" not in printed, printed
    for line in (["sync", "run", "logger.matches=true"], ["export", "run", "adapter"], ["report", "run"]):
        assert command(*line)[0] == 0
    assert not holders() and not holders(rotated)


@pytest.mark.slow
def test_a_sweep_from_a_config_file_keeps_it_out_of_names_and_hydras_files(command):
    Path("mine.yaml").write_text(
        "defaults: [evaluate, _self_]\nenv:\n  prompts:\n    assistant: Say ${env.reward.options.key}\n"
    )
    own = ("--config-dir", ".", "--config-name", "mine")
    status, printed = command("evaluate", *own, "-m", *EVALUATE, "seed=1,2", "hydra.output_subdir=.hydra")
    assert status == 0, printed
    runs = [RunFolder(file.parent) for file in Path().glob("multirun_outputs/*/*/run.json")]
    assert [run.config()["env"]["prompts"] for run in runs] == [{"assistant": "Say ${oc.env:GRADER}"}] * 2
    assert not holders()


def test_messages_show_the_reference(command):
    assert "Bearer ${oc.env:GRADER}!" in command("evaluate", *EVALUATE, "--cfg", "job")[1]
    with pytest.raises(SelfplayError, match=r"seed=\$\{oc.env:GRADER\}"):
        selfplay.evaluate(*EVALUATE, "seed=${oc.env:GRADER}")


@pytest.mark.slow
def test_naming_a_reward_again_keeps_its_options_and_naming_another_does_not():
    own = ("model=tiny", "experiment=smoke", "logger=none", "warm_start.max_steps=0", "evaluation.games=0", "rounds=0")
    selfplay.train(*TASK[:2], "env.reward={name:grader.py:score,options:3}", *own, run_dir="run", quiet=True)
    for name, options in (("grader.py:score", {"options": 3}), ("grader.py:other", {})):
        reward = compose_config("evaluate", ["from_run=run", f"++env.reward.name={name}"])["env"]["reward"]
        assert reward == {"name": name, **options}


def test_a_folder_cannot_have_another_variable_read(monkeypatch):
    monkeypatch.setenv("ANOTHER", "not-for-this-run")
    file = selfplay.evaluate(*EVALUATE, run_dir="run", quiet=True).path / "config.yaml"
    file.write_text(file.read_text().replace("GRADER", "ANOTHER"))
    with pytest.raises(SelfplayError, match=r"never trusted(.|\n)*oc.env:ANOTHER"):
        compose_config("evaluate", ["run_dir=run"])


def test_a_run_that_goes_on_with_another_value_records_that(monkeypatch):
    assert "warnings" not in selfplay.evaluate(*EVALUATE, run_dir="run", quiet=True).info()
    monkeypatch.setenv("GRADER", "made-up-another")
    warnings = selfplay.evaluate(*EVALUATE, run_dir="run", quiet=True).info()["warnings"]
    assert "gives env.reward.options.key another value" in warnings[0]


def test_a_folder_that_holds_the_value_itself_goes_on_and_loses_it():
    file = selfplay.evaluate(*EVALUATE, run_dir="run", quiet=True).path / "config.yaml"
    stored = yaml.safe_load(file.read_text().replace("${oc.env:GRADER}", SECRET))
    del stored["from_environment"]
    file.write_text(yaml.safe_dump(stored))
    selfplay.evaluate(*EVALUATE, run_dir="run", quiet=True)
    assert not holders()


def test_paths_numbers_and_what_a_run_is_are_stored_as_they_are(tmp_path, monkeypatch):
    for name, value in {"DATA": str(tmp_path), "JOB": "job-20260101", "MODEL": "lookup", "N": "3"}.items():
        monkeypatch.setenv(name, value)
    named = ("env.data=${oc.env:DATA}/rows.jsonl", "run_dir=${oc.env:JOB}", "model.name=${oc.env:MODEL}")
    stored = selfplay.evaluate(*EVALUATE, *named, "seed=${oc.env:N}", quiet=True).config()
    assert (stored["run_dir"], stored["model"]["name"], stored["seed"]) == ("job-20260101", "lookup", 3)
    assert stored["env"]["data"] == f"{tmp_path}/rows.jsonl"
    assert secrets.hidden("in job-20260101") == "in job-20260101"


@given(st.text("ab '\"\\${}:,é", max_size=6), st.text("ab '\"\\${}:,é", max_size=6))
def test_the_stored_form_gives_back_the_value(before, after):
    value = before + SECRET + after
    setting = secrets.FromEnvironment(value, secrets.with_references(value, {"GRADER": SECRET}))
    again = plain(OmegaConf.create(as_values([f"option={in_hydra_syntax(setting)}"])))["option"]
    assert (again, again.written) == (value, setting.written)
