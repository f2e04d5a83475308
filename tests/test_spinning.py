"""Threads stop spinning beside a busy process. What that saves is measured by `benchmarks/busy.py`."""

import os
import subprocess
import sys

import pytest
from busy import busy

from selfplay.support import spinning

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is torch's on Linux")

WATCHED = """
import selfplay, psutil, time, torch
from selfplay.support import spinning

def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition(psutil.Process().num_threads()):
        assert time.monotonic() < deadline
        time.sleep(0.01)

crowded = False
spinning.is_crowded = lambda threads: time.sleep(0.01) or crowded
torch.set_num_threads(2)
spinning.spin_only_on_spare_cores()
usual, crowded = psutil.Process().num_threads(), True
wait_for(lambda threads: threads > usual + len(psutil.Process().cpu_affinity()))
crowded = False
wait_for(lambda threads: threads <= usual)
"""


def test_a_busy_process_crowds_threads_that_need_every_core_and_no_others(monkeypatch):
    with busy(2):
        assert any(spinning.is_crowded(len(os.sched_getaffinity(0))) for _ in range(40))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(100_000)))
        assert not spinning.is_crowded(2)


def test_openmp_has_more_threads_than_cores_for_as_long_as_the_machine_is_crowded():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    subprocess.run([sys.executable, "-c", WATCHED], env=environment, check=True, timeout=180)
