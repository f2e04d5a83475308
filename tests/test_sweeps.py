import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import SMOKE, TRAIN, assert_same_run, files_in, launch, runs_in, smoke, wait_until
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import HUB_MODEL, HUB_REVISION, Wandb, hub, serving

from selfplay.cluster.launcher import share_of_cores
from selfplay.runs.folder import RunFolder
from selfplay.runs.sweeps import MAX_FOLDER_NAME, job_folder
from selfplay.training.evaluator import RoundEvaluator

KUHN = (*SMOKE, "env=kuhn")


def tool(*arguments, **environment):
    command = [sys.executable, "-c", "from selfplay.cli import main; main()", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=200)


@pytest.fixture
def wandb_server(monkeypatch, tmp_path_factory):
    server = Wandb()
    with serving(server.answer) as url:
        home = str(tmp_path_factory.mktemp("wandb"))
        settings = {"BASE_URL": url, "API_KEY": "0" * 40, "MODE": "online", "CACHE_DIR": home, "CONFIG_DIR": home}
        settings["DATA_DIR"] = home
        for key, value in settings.items():
            monkeypatch.setenv(f"WANDB_{key}", value)
        yield server


@given(st.text(max_size=300), st.text(max_size=300))
def test_a_jobs_folder_is_one_name_of_its_own(first, second):
    names = [job_folder(f"key={value}") for value in (first, second)]
    assert all(len(name.encode()) <= MAX_FOLDER_NAME and "/" not in name for name in names)
    assert (names[0] == names[1]) == (first == second)


@pytest.mark.slow
def test_each_job_is_a_wandb_run_and_a_failed_one_stops_no_other(tmp_path, wandb_server):
    # The middle job raises in its first evaluation, and the first before it has a folder.
    arguments = ["-m", *KUHN, "logger=wandb", "model.cache_mb=-1,0.001,16,17", f"hydra.sweep.dir={tmp_path / 'trial'}"]
    result = launch("train", *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    runs = runs_in(tmp_path / "trial")
    assert [run.info()["status"] for run in runs] == ["failed", "failed", "finished", "finished"]
    assert all("model.cache_mb" in run.info()["error"] for run in runs[:2])
    assert "model.cache_mb=16," in runs[2].path.name
    sent = [wandb_server.runs[run.info()["id"]] for run in runs[1:]]
    assert [(run["groupName"], run["exitcode"]) for run in sent] == [("trial", 1), ("trial", 0), ("trial", 0)]
    assert [json.loads(run["config"])["model"]["value"]["cache_mb"] for run in sent] == [0.001, 16, 17]


@pytest.mark.slow
def test_a_parallel_sweep_saves_on_a_signal_and_goes_on_where_it_was(tmp_path):
    sweep = tmp_path / "sweep"
    arguments = ["-m", *KUHN, "hydra/launcher=parallel", f"hydra.sweep.dir={sweep}"]
    endless = [sys.executable, TRAIN, *arguments, "seed=1,2,3", "rounds=9999"]
    with subprocess.Popen(endless, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list(sweep.glob("*/adapters"))) == 2)
        process.send_signal(signal.SIGINT)
        assert f"repeat the command with hydra.sweep.dir={sweep}" in process.communicate(timeout=60)[1]
    runs = runs_in(sweep)
    assert [run.info()["status"] for run in runs] == ["interrupted"] * 2  # the third never began

    rounds = f"rounds={max(run.info()['rounds_done'] for run in runs) + 1}"  # an operational key renames no job
    touched = (smoke(f"'{runs[0].path}'", "env=kuhn", "seed=1", rounds).path / "run.json").stat().st_mtime_ns
    result = launch("train", *arguments, "seed=1,2,3", rounds)
    assert (result.returncode, result.stdout.count("Already finished"), result.stdout.count("Continuing")) == (0, 1, 1)
    assert (runs[0].path / "run.json").stat().st_mtime_ns == touched
    assert [run.info()["status"] for run in runs_in(sweep)] == ["finished"] * 3
    assert_same_run(runs[1], smoke(tmp_path / "unbroken", "env=kuhn", "seed=2", rounds))


def test_a_launcher_without_a_sweep_is_refused(tmp_path):
    result = launch("train", *SMOKE, "hydra/launcher=slurm", cwd=tmp_path)
    assert (result.returncode, "only acts with -m" in result.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, None),
        ({"WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4}, 4),
        ({"WORLD_SIZE": 32, "LOCAL_WORLD_SIZE": 32}, 1),
        ({"SLURM_CPUS_PER_TASK": 3}, 3),
        ({"WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4, "SLURM_STEP_NUM_TASKS": 4, "SLURM_CPUS_PER_TASK": 2}, 2),
        ({"WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4, "SLURM_STEP_NUM_TASKS": 1, "SLURM_CPUS_PER_TASK": 8}, 2),
    ],
)
def test_a_process_takes_its_share_of_the_cores(monkeypatch, variables, threads):
    monkeypatch.setattr(os, "environ", {key: str(value) for key, value in variables.items()})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert share_of_cores() == threads


@pytest.mark.slow
def test_sync_makes_one_wandb_run_of_a_run_that_was_restarted(tmp_path, wandb_server):
    for rounds in (1, 2, 3):
        run = smoke(tmp_path, "env=kuhn", f"rounds={rounds}")
        if rounds > 1:
            result = tool("sync", tmp_path)
            assert result.returncode == 0, result.stderr
    (sent,) = wandb_server.runs.values()
    rounds = [row for row in sent["history"] if "eval/player/exploitability" in row]
    assert [row["round"] for row in rounds] == [0, 1, 2, 3]
    rewards = [row["reward"] for row in run.metrics if "reward" in row]
    steps = [(row["train_step"], row["step/player/reward"]) for row in sent["history"] if "step/player/reward" in row]
    assert steps == list(enumerate(rewards, start=1))
    logged = [row["mean"] for row in run.metrics if row.get("metric") == "exploitability"]
    assert [row["eval/player/exploitability"] for row in rounds] == logged[1:]
    assert "neither a run folder" in tool("sync", tmp_path / "episodes").stderr


@pytest.mark.parametrize("up_at_first", [False, True])
@pytest.mark.slow
def test_a_wandb_outage_never_stops_training(tmp_path, wandb_server, up_at_first):
    wandb_server.down = not up_at_first
    code = "import sys, selfplay, selfplay.results.wandb_logging.tracking as t; t.PATIENCE_SECONDS = 8"
    overrides = [*KUHN, "logger=wandb", "rounds=4", f"run_dir={tmp_path}"]
    with subprocess.Popen([sys.executable, "-c", f"{code}; selfplay.train(*sys.argv[1:])", *overrides]) as process:
        try:
            wait_until((tmp_path / "metrics.jsonl").exists)
            wandb_server.down = True
            assert process.wait(90) == 0
        finally:
            process.kill()
    assert (RunFolder(tmp_path).info()["rounds_done"], len(wandb_server.runs)) == (4, up_at_first)


@pytest.mark.slow
def test_prepare_caches_what_an_offline_job_loads_and_the_run_keeps_to_that_revision(tmp_path, model_folder):
    cache, overrides = {"HF_HUB_CACHE": str(tmp_path / "cache")}, [*KUHN, f"model.name={HUB_MODEL}"]

    def train(*more):
        return tool("train", *overrides, f"run_dir={tmp_path / 'run'}", *more, **cache)

    def prepare(revision):
        with hub(model_folder(), revision) as url:
            result = tool(
                "prepare", *KUHN, f"model.name=tiny,{HUB_MODEL}", HF_ENDPOINT=url, HF_HUB_OFFLINE="0", **cache
            )
        assert revision in result.stdout, result.stderr

    assert "selfplay prepare" in train().stderr
    prepare(HUB_REVISION)
    assert not list(tmp_path.rglob("onnx"))
    assert train().returncode == 0
    assert RunFolder(tmp_path / "run").info()["model_revision"] == HUB_REVISION
    prepare("b" * 40)
    assert f"go on with model.revision={HUB_REVISION}" in train("rounds=2").stderr
    assert train("rounds=2", f"model.revision={HUB_REVISION}").returncode == 0


def test_retention_bounds_the_disk_and_spares_what_is_needed(tmp_path, monkeypatch):
    examine = RoundEvaluator.evaluate

    def best_in_round_two(self, stage, number, snapshot):
        self.best |= {"player": {"round": 2, "score": 9}} if number == 2 else {}
        return examine(self, stage, number, snapshot)

    monkeypatch.setattr(RoundEvaluator, "evaluate", best_in_round_two)
    run = smoke(tmp_path, "env=kuhn", "rounds=6", "keep_snapshots=1", "keep_episode_rounds=2", "keep_checkpoints=2")
    assert run.snapshot_rounds() == [0, 2, 5, 6]  # round 5 for the checkpoint before the last
    assert files_in(run.adapter_folder("player", "best"))
    assert {episode["round"] for episode in run.episodes()} == {0, 5, 6}
