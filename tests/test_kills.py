import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path
from random import Random

import pytest
import torch
from helpers import assert_same_run, smoke

from selfplay.runs.files import flush_to_disk

EVERY_STEP = ("rounds=2", "checkpoint_seconds=0")
PRELOADED = [
    "pytest",
    "selfplay.commands.compose.composition",
    "selfplay.commands.train",
    "selfplay.training.adapter_training",
    "selfplay.training.orchestrator",
    "transformers.models.llama.modeling_llama",
]
"""The fork server imports these once, or else each process that is killed would."""


def train_until_killed(folder, threads, task, files_flushed, seconds):
    """Die in the save after `task`, once so many files are on the disk, or else so long after that save."""
    torch.set_num_threads(threads)
    flushed = []

    def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    def flush(path):
        flush_to_disk(path)
        if f".{task:08d}.partial" in path.parts:
            flushed.append(path)
            if len(flushed) == files_flushed:
                kill()
            if len(flushed) == 1 and not files_flushed:
                threading.Timer(seconds, kill).start()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("selfplay.runs.files.flush_to_disk", flush)
        smoke(folder, *EVERY_STEP)
    time.sleep(10)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_a_kill_at_any_moment_resumes_to_the_unbroken_run(smoke_run, tmp_path, seed):
    rng, in_a_save = Random(seed), seed % 5 < 2
    moment = rng.randint(1, 13), rng.randint(1, 12) * in_a_save, rng.uniform(0, 0.25)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=train_until_killed, args=(tmp_path, torch.get_num_threads(), *moment))
    process.start()
    process.join(120)
    assert process.exitcode == -signal.SIGKILL
    assert not in_a_save or list(Path(tmp_path).glob("checkpoints/.*.partial"))
    assert_same_run(smoke(tmp_path, *EVERY_STEP), smoke_run)
    assert not list(tmp_path.glob("checkpoints/.*"))
