import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import ROOT, SMOKE, TRAIN, assert_close_runs, assert_same_run, launch, runs_in, smoke, wait_until
from stand_ins import HUB_MODEL, HUB_REVISION, hub

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=5
AuthInfo=socket={folder}/munge.socket,cred_expire=10
NodeName=first NodeHostname=localhost CPUs=2 RealMemory=4000
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=debug Nodes=ALL Default=YES GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def output_of(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=30).stdout.strip()


def start_again(job):
    time.sleep(2)  # a node refuses a job in the second in which it revoked that job's credential
    output_of("scontrol", "update", f"JobId={job}", "StartTime=now")


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def serve(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        serve("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        serve("slurmctld", "-D")
        serve("slurmd", "-D", "-N", "first")
        wait_until(lambda: output_of("sinfo", "--noheader", "--format=%T") == "idle")
        yield


@pytest.fixture(autouse=True)
def empty_queue(slurm):
    """A job that a failed test left behind would hold the node's CPUs, and fail the tests after it."""
    yield

    def is_empty():
        output_of("scancel", "--me")  # again each time, because a job may requeue itself as it ends
        return not output_of("squeue", "--noheader")

    wait_until(is_empty)


def submitted(folder, *overrides):
    return ["-m", "hydra/launcher=slurm", *SMOKE, *overrides, f"hydra.sweep.dir={folder}"]


def logs_in(folder):
    """Without entering the run folders, parts of which a running job replaces under the reader."""
    patterns = ("*.out", ".submitit/*/*.out", "sweep/.submitit/*/*.out")
    return "".join(file.read_text() for pattern in patterns for file in sorted(folder.glob(pattern)))


def test_a_sweep_runs_from_the_cache_and_a_missing_model_fails_alone(tmp_path, model_folder):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "WANDB"))}
    environment["HF_HOME"] = str(tmp_path / "cache")
    overrides = ["env=kuhn", "logger=wandb", "seed=1,2", "hydra.launcher.partition=debug"]
    with hub(model_folder()) as url:
        command = ["selfplay", "prepare", *submitted(tmp_path, *overrides, f"model.name={HUB_MODEL}")]
        subprocess.run(command, env=environment | {"HF_ENDPOINT": url}, check=True)

    setup = f"hydra.launcher.setup=['touch {tmp_path}/set-up']"
    arguments = submitted(tmp_path / "sweep", *overrides, f"model.name=made-up/missing,{HUB_MODEL}", setup)
    assert launch("train", *arguments, env=environment | {"HF_ENDPOINT": url}).returncode == 1
    runs = runs_in(tmp_path / "sweep")
    assert [run.info()["status"] for run in runs] == ["failed", "failed", "finished", "finished"], logs_in(tmp_path)
    assert "selfplay prepare" in runs[0].info()["error"]
    assert [(run.config()["seed"], run.info()["model_revision"]) for run in runs[2:]] == [
        (s, HUB_REVISION) for s in (1, 2)
    ]
    assert len(list(tmp_path.glob("sweep/*/wandb/offline-run-*"))) == 2
    assert (tmp_path / "set-up").exists()


def requeue_once(folder):
    """Send the warning of a time-out while a round is under way, and see the job come back."""
    wait_until(lambda: list(folder.glob("*/snapshots/1")))
    job = output_of("squeue", "--noheader", "--format=%A")
    output_of("scancel", f"--signal={int(signal.SIGUSR2)}", job)
    wait_until(lambda: output_of("squeue", "--noheader", "--format=%T") == "PENDING")
    assert [run.info()["status"] for run in runs_in(folder)] == ["interrupted"]
    start_again(job)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("unbroken"), "rounds=5")


def test_a_signalled_job_is_requeued_and_equals_an_unbroken_run(tmp_path, unbroken):
    with subprocess.Popen([sys.executable, TRAIN, *submitted(tmp_path, "rounds=5")]) as waiting:
        try:
            requeue_once(tmp_path)
            assert waiting.wait(200) == 0, logs_in(tmp_path)
        finally:
            waiting.kill()
    assert "Continuing from" in logs_in(tmp_path)
    assert_same_run(*runs_in(tmp_path), unbroken)


def test_a_pre_empted_job_saves_and_comes_back_but_a_cancelled_one_does_not(tmp_path):
    script, folder = ROOT / "launch/slurm/train.sbatch", tmp_path / "outputs"
    job = output_of("sbatch", "--parsable", f"--chdir={tmp_path}", script, *SMOKE, "rounds=500")
    wait_until(lambda: list(folder.glob("*/snapshots/1")))
    output_of("sbatch", f"--chdir={tmp_path}", "--partition=urgent", "--ntasks=2", "--wrap=true")
    wait_until(
        lambda: output_of("squeue", "--noheader", "--format=%T") == "PENDING" and "stopped, and" in logs_in(tmp_path)
    )
    start_again(job)
    wait_until(lambda: "Continuing from" in logs_in(tmp_path))
    output_of("scancel", job)
    wait_until(lambda: not output_of("squeue", "--noheader"))
    assert logs_in(tmp_path).count("stopped, and saved") == 2


def test_two_tasks_train_as_two_ranks(tmp_path, smoke_run):
    result = launch("train", *submitted(tmp_path, "rounds=2", "distributed=zero3", "hydra.launcher.tasks_per_node=2"))
    assert result.returncode == 0, result.stderr + logs_in(tmp_path)
    assert logs_in(tmp_path).count("on 2 ranks with zero3") == 1
    assert_close_runs(*runs_in(tmp_path), smoke_run)


def test_the_sbatch_script_requeues_two_ranks(tmp_path, unbroken):
    script = ROOT / "launch/slurm/train.sbatch"
    output_of("sbatch", f"--chdir={tmp_path}", "--ntasks=2", script, *SMOKE, "rounds=5")
    requeue_once(tmp_path / "outputs")
    wait_until(lambda: not output_of("squeue", "--noheader"), seconds=200)
    assert re.search(r"(?s)on 2 ranks with ddp.*stopped, and saved.*Continuing from", logs_in(tmp_path))
    assert_close_runs(*runs_in(tmp_path / "outputs"), unbroken)


@pytest.mark.parametrize(
    ("preset", "nodes", "gpus"), [("slurm_gpu", 1, 1), ("slurm_node", 1, 4), ("slurm_nodes", 2, 4)]
)
def test_gpu_presets_ask_for_a_task_on_each_gpu(tmp_path, preset, nodes, gpus):
    result = launch("train", *submitted(tmp_path, f"hydra/launcher={preset}", "hydra.launcher.account=lab"))
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "sbatch: error" in result.stderr  # this cluster has no GPU
    (script,) = tmp_path.glob(".submitit/.submission_file_*")
    wanted = [f"nodes={nodes}", f"gpus-per-node={gpus}", f"ntasks-per-node={gpus}", "account=lab", "signal=USR2@300"]
    assert {f"#SBATCH --{option}" for option in wanted} <= set(script.read_text().splitlines())


def test_plugins_run_on_two_tasks_as_in_one_process(tmp_path):
    examples = ROOT / "examples"
    plugins = [f"algo={examples}/weighted_reinforce.py:WeightedReinforce", f"schedule={examples}/underdog.py:Underdog"]
    words = ["env=kuhn", "rounds=2", "schedule.groups=4", "algorithm.positive_weight=0.3", *plugins]
    result = launch("train", *submitted(tmp_path / "sweep", *words, "hydra.launcher.tasks_per_node=2"))
    assert result.returncode == 0, result.stderr + logs_in(tmp_path)
    (run,) = runs_in(tmp_path / "sweep")
    assert "on 2 ranks" in logs_in(tmp_path)
    assert [row["step"] for row in run.metrics if "grad_norm" in row] == [1, 2, 1, 2, 3, 4]
    assert_close_runs(run, smoke(tmp_path / "alone", *words))
