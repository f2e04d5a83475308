import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from filelock import FileLock
from helpers import SMOKE, TRAIN, assert_close_runs, assert_same_run, files_in, smoke, wait_until

from selfplay import SelfplayError
from selfplay.runs.folder import RunFolder


@pytest.fixture
def start_ranks(tmp_path):
    """Two ranks with no launcher above them that would tidy up."""

    def start(*arguments, seconds_apart=0):
        ranks = []
        for rank in range(2):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
            place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29611}
            environment = os.environ | {key: str(value) for key, value in place.items()}
            command = [sys.executable, TRAIN, *SMOKE, *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            ranks.append(stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)))
            stack.callback(ranks[-1].kill)
            time.sleep(seconds_apart)
        return ranks

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("sweep", [[], ["-m"]])
def test_ranks_that_start_apart_share_one_folder_logger_and_display(start_ranks, tmp_path, sweep):
    ranks = start_ranks("logger=offline", *sweep, seconds_apart=2)
    (leader, _), (follower, _) = (rank.communicate(timeout=120) for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert (leader.count("Everything is in"), follower) == (1, "")
    assert len(list(tmp_path.glob("*/*"))) == 1
    for pattern in ("config.yaml", "run-*.wandb"):
        assert len([file for file in tmp_path.rglob(pattern) if file.parent.name != "files"]) == 1


@pytest.mark.parametrize(
    ("engine", "victim", "fate"),
    [("ddp", 0, signal.SIGKILL), ("zero3", 1, signal.SIGKILL), ("zero2", 1, signal.SIGSTOP)],
)
def test_a_dead_or_frozen_rank_ends_the_job(start_ranks, smoke_run, tmp_path, engine, victim, fate):
    run = tmp_path / "run"
    ranks = start_ranks("rounds=200", f"distributed={engine}", "distributed.timeout_seconds=15", f"run_dir={run}")
    wait_until(lambda: (run / "adapters").exists())
    ranks[victim].send_signal(fate)
    _, errors = ranks[1 - victim].communicate(timeout=60)
    assert ranks[1 - victim].returncode == 1
    assert "another rank" in errors
    ranks[victim].kill()
    ranks[victim].wait()
    assert_close_runs(smoke(run, "rounds=2"), smoke_run)


def test_a_signal_to_one_rank_saves_and_stops_both(start_ranks, smoke_run, tmp_path):
    run = tmp_path / "run"
    ranks = start_ranks("rounds=200", f"run_dir={run}")
    wait_until(lambda: (run / "adapters").exists())
    ranks[1].terminate()
    assert f"repeat the command with run_dir={run}" in ranks[0].communicate(timeout=60)[1]
    assert [rank.wait(60) for rank in ranks] == [130, 130]
    assert RunFolder(run).info()["status"] == "interrupted"
    assert_close_runs(smoke(run, "rounds=2"), smoke_run)


def test_the_leaders_refusal_reaches_the_other_rank(start_ranks, tmp_path):
    with FileLock(tmp_path / ".lock"):
        ranks = start_ranks(f"run_dir={tmp_path}")
        for rank in ranks:
            errors = rank.communicate(timeout=60)[1]
            assert (rank.returncode, "in use by another process" in errors, "Traceback" in errors) == (1, True, False)


@pytest.mark.parametrize("spare_kb", [0, 100, 400, 900])
def test_a_full_disk_is_named_and_leaves_the_checkpoints_whole(smoke_run, tmp_path, spare_kb):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    try:
        run = smoke(disk / "run", "rounds=1")
        before = files_in(run.path / "checkpoints", "*.*")
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 1024 * spare_kb))
        with pytest.raises(SelfplayError, match="No space left on device"):
            smoke(run.path, "rounds=2")
        assert files_in(run.path / "checkpoints", "*.*") == before
        (disk / "filler").unlink()
        assert_same_run(smoke(run.path, "rounds=2"), smoke_run)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


STUCK = """
import os, time, torch, selfplay
from selfplay.learn.algorithms.reinforce import Reinforce

class Stuck(Reinforce):
    def loss(self, tokens):
        if os.environ["RANK"] == os.environ["VICTIM"]:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 9.00 GiB")
        time.sleep(600)  # as in an NCCL collective, which does not notice a dead peer
"""


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_out_of_memory_takes_down_one_that_is_stuck_on_the_device(start_ranks, tmp_path, monkeypatch, victim):
    (tmp_path / "stuck.py").write_text(STUCK)
    monkeypatch.setenv("VICTIM", str(victim))
    ranks = start_ranks("env=kuhn", "algo=stuck.py:Stuck", "warm_start.max_steps=0", "run_dir=run")
    errors = ranks[victim].communicate(timeout=120)[1]
    assert f"on rank {victim}, the device ran out of memory" in errors and "model.chunk_tokens" in errors
    assert "another rank died" in ranks[1 - victim].communicate(timeout=60)[1]
    assert [rank.returncode for rank in ranks] == [1, 1]
