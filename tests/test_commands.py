"""Commands that know their run, the Python interface, and what Hydra users type out of habit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, files_in

import selfplay
from selfplay import SelfplayError
from selfplay.cli import COMMANDS, FORMS_OF_TRAIN, TOOLS
from selfplay.commands.compose.composition import compose_config
from selfplay.runs.folder import RunFolder, flat
from selfplay.support.foreign_keys import FOREIGN_KEYS

QUICK = ("env=kuhn", "model=lookup", "experiment=smoke", "logger=none")


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep") / "seed=0,env.players=7"
    return selfplay.train(*QUICK[1:], env={"players": 7, "backers": False}, rounds=2, run_dir=folder)


def measured(run):
    return {(row["policy"], row["opponent"]): row["mean"] for row in run.metrics if row.get("metric") == "win_rate"}


def test_evaluate_takes_the_game_from_its_run_and_repeats_the_runs_own_test(cli, seven):
    cli("evaluate", seven, "games=4", "run_dir=again")
    again = RunFolder(Path("again"))
    assert again.info()["setting"] == seven.info()["setting"] and measured(again) == measured(seven)
    against = selfplay.evaluate(f"{seven}@1", players={"good": "bayes"}, games=1)
    assert set(measured(against)) == {("evil", "bayes"), ("good", f"{seven}@1")}


def test_a_seated_run_brings_its_options_and_the_command_line_wins(seven, smoke_run):
    def env(run, *overrides):
        return compose_config("evaluate", [f"players.evil='{run}'", *overrides])["env"]

    assert env(seven) == env(seven, "env=avalon") == seven.config()["env"]
    assert env(seven, "env.players=6") == seven.config()["env"] | {"players": 6}
    assert (env(smoke_run)["backers"], env(smoke_run, "env.view=transcript")["backers"]) == (True, False)


@pytest.mark.slow
def test_a_run_is_not_trusted_with_code_by_any_command(cli):
    shutil.copy(ROOT / "examples/own_game/nim.py", "nim.py")
    cli("train", "env=nim.py", *QUICK[1:], "run_dir=run")
    for command in ("evaluate", "play", "resume", "branch"):
        assert "++env.name=nim.py" in cli(command, "run", fails=True)
    assert "++env.name=nim.py" in cli("evaluate", "players.first=run", fails=True)
    assert "nim" in cli("evaluate", "run", "++env.name=nim.py", "games=2")
    assert "finished 1 round" in cli("branch", "run", "++env.name=nim.py")


def test_resume_goes_on_and_runs_lists_it(cli):
    cli("train", *QUICK, "run_dir=deep/er/run")
    assert "finished 3 rounds" in cli("resume", "deep/er/run", "rounds=3")
    cli("train", "-m", *QUICK, "schedule.group_size=0", "hydra.sweep.dir=sweep", fails=True)
    listed = cli("runs")
    assert (
        f"finished     deep/er/run\n    train {' '.join(QUICK)} run_dir=deep/er/run\n    player exploitability"
        in listed
    )
    assert "failed " in listed and "group_size=0: Input should be" in listed
    for words, message in [
        (["nowhere"], "no run folder"),
        ([], "name the run"),
        (["deep/er/run@1"], "selfplay branch"),
    ]:
        assert message in cli("resume", *words, fails=True)


@pytest.mark.slow
def test_a_branch_starts_from_a_rounds_adapters_with_the_runs_settings_and_no_warm_start(cli, smoke_run):
    cli("branch", f"{smoke_run}@1", "algo=ppo", "algo.kl=0.3", "rounds=1", "run_dir=branch")
    run = RunFolder(Path("branch"))
    assert files_in(run.snapshot_folder(0)) == files_in(smoke_run.snapshot_folder(1))
    assert {row["stage"] for row in run.metrics} == {"start", "round"}
    config, parent = run.config(), smoke_run.config()
    assert (config["algorithm"]["name"], config["algorithm"]["kl"], config["algorithm"]["eps"]) == ("ppo", 0.3, 1e-4)
    assert all(config[key] == parent[key] for key in ("env", "model", "schedule", "evaluation"))
    assert "finished 2 rounds" in cli("resume", "branch", "rounds=2")


def shortness(row, replies):
    return -len(replies["assistant"][-1])


def test_keywords_mappings_and_strings_say_the_same_and_results_chain(cli, capsys):
    rows, common = [], {"model": "lookup", "experiment": "smoke", "logger": "none", "quiet": True}
    runs = [
        selfplay.train(env="kuhn", rounds=2, algorithm={"name": "rloo", "kl": 1e-5}, callbacks=[rows.append], **common),
        selfplay.train({"env": {"name": "kuhn"}, "rounds": 2, "algo": "rloo", "algorithm.kl": 1e-5} | common),
        selfplay.train(*QUICK, "rounds=2", "algo=rloo", "algorithm.kl=1e-5", "quiet=true"),
    ]
    assert rows == runs[0].metrics and not capsys.readouterr().out
    assert all(run.config() | {"run_dir": ""} == runs[0].config() | {"run_dir": ""} for run in runs)
    assert selfplay.compare(runs[0], runs[1])[0].difference == 0 and len(selfplay.load_runs(*runs).runs) == 3
    assert selfplay.evaluate(runs[0], games=2).info()["setting"] == "kuhn"
    assert len(selfplay.cross_play(runs[0])) == 9
    stopped = selfplay.train(*QUICK, rounds=9, callbacks=[lambda row: row["round"] == 2])
    assert stopped.info()["rounds_done"] == 2
    with pytest.raises(SelfplayError, match="Did you mean 'learning_rate'"):
        selfplay.train(*QUICK, algorithm={"lr": 1})
    with pytest.raises(SelfplayError, match="defined at the top of a module"):
        selfplay.train(env={"name": "task", "reward": lambda row, replies: 0})


def test_a_reward_is_passed_as_a_function_and_its_policy_chats_without_it(tmp_path):
    env = {"name": "task", "reward": shortness}
    run = selfplay.train(
        env=env, model="tiny", experiment="smoke", logger="none", run_dir=tmp_path, sampling={"max_tokens": 4}
    )
    turn = next(e for e in run.episodes("eval-round-0001") if e["play"] == run.info()["headline_play"])["turns"][0]
    assert str(selfplay.verdict(run)).splitlines()[1].startswith("On 4 held-out matches")
    policy = selfplay.load_policy(run)
    assert policy(turn["messages"]) == policy(turn["messages"]) and policy("Well?", ("a", "b")) in "ab"
    with pytest.raises(SelfplayError, match="never trusted"):
        policy.game  # noqa: B018


def test_a_loaded_policy_answers_as_it_did_in_its_run(smoke_run):
    policy = selfplay.load_policy(f"{smoke_run}@1", "evil")
    episode = next(e for e in smoke_run.episodes("eval-round-0001") if "evil" in e["players"] and e["play"] == "greedy")
    turns = [turn for turn in episode["turns"] if episode["players"][turn["seat"]] == "evil"]
    assert [policy(turn["messages"], turn["options"]) for turn in turns] == [turn["reply"] for turn in turns]
    decision = policy.game.start().decisions()[0]
    assert policy(decision) in decision.form.options
    with pytest.raises(SelfplayError, match="It has: evil, good"):
        selfplay.load_policy(smoke_run)


def test_an_export_has_a_model_card(cli, smoke_run):
    cli("export", f"{smoke_run}@1", "adapter", "--policy", "evil")
    _, header, text = Path("adapter/README.md").read_text().split("---\n")
    assert yaml.safe_load(header).items() >= {"base_model": "tiny", "library_name": "peft"}.items()
    assert "evil, after round 1" in text and "Held-out win_rate of evil against naive" in text


@pytest.mark.slow
def test_hydras_habits_work(cli):
    cli("train", *QUICK[:2], "+experiment=smoke", "~logger", "hydra.run.dir=mine", "algo.learning_rate=0.002")
    config = RunFolder(Path("mine")).config()
    assert (config["algorithm"]["learning_rate"], config["schedule"]["steps"]) == (0.002, 2)
    assert not Path("mine/wandb").exists() and not Path("outputs").exists()
    # For a config of one's own, Hydra sets up logging, and closes the handlers of the whole process.
    again = ("--config-path", "mine", "--config-name", "config", "run_dir=again")
    subprocess.run([sys.executable, ROOT / "launch" / "train.py", *again], check=True)
    assert RunFolder(Path("again")).config()["algorithm"] == config["algorithm"]


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("algorithm.lr=1", "Did you mean 'algorithm.learning_rate'?"),
        ("algorithm.beta=1", "Did you mean 'algorithm.kl'?"),
        ("+algorithm.beta=1", "Did you mean 'kl'?"),
        ("num_generations=4", "Did you mean 'schedule.group_size'?"),
        ("algorithm.nonsense=1", "'algorithm.nonsense'. Valid"),
        ("model=Org/Name", "model.name=Org/Name"),
    ],
)
def test_a_hint_does_no_harm(cli, word, hint):
    assert hint in cli("train", word, fails=True)


def test_every_foreign_key_leads_to_a_real_one():
    keys = dict(flat(compose_config("train", ["env=task"]))).keys() | {"env.weights"}
    assert all(any(key == ours or key.startswith(f"{ours}.") for key in keys) for ours in FOREIGN_KEYS.values())


@pytest.mark.parametrize("command", [*COMMANDS, *FORMS_OF_TRAIN, *TOOLS])
def test_help_is_one_screen_about_its_command(cli, command):
    text = cli(command, "--help")
    assert text.startswith(f"usage: selfplay {command}") and len(text.splitlines()) <= 24
    assert f"\n  {command} " in cli("--help")


def test_the_version_is_the_packages(cli):
    assert f'version = "{cli("--version").split()[1]}"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("program", "typed", "expected"),
    [
        ("selfplay", "selfplay res", "resume"),
        ("selfplay", "selfplay train env=ku", "env=kuhn"),
        ("python launch/train.py", "python launch/train.py algorithm.lea", "algorithm.learning_rate="),
    ],
)
def test_bash_completes_commands_presets_and_keys(program, typed, expected):
    script = (
        f'eval "$({program} -sc install=bash)"; COMP_LINE="{typed}" COMP_CWORD={typed.count(" ")}; '
        'hydra_bash_completion; echo "${COMPREPLY[@]}"'
    )
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == [expected], done.stderr


def test_only_a_typed_key_gives_a_branch_a_warm_start(seven):
    def steps(*overrides):
        return compose_config("train", [f"from_run='{seven}'", *overrides])["warm_start"]["max_steps"]

    assert (steps("experiment=avalon_4b_1gpu"), steps("env.view=compact"), steps("warm_start.max_steps=3")) == (0, 0, 3)
