"""The command line's process ends whatever is stuck in it. Bots play here, so that no model has to load."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from helpers import ROOT, SMOKE, wait_until
from stand_ins import serving

from selfplay.support.threads import DaemonPool

LAUNCHER = [sys.executable, str(ROOT / "launch" / "evaluate.py")]
INSTALLED = [sys.executable, "-c", "from selfplay.cli import main; main()"]
MATCH = ["env=kuhn", "games=2", "players.first=own.py:bot", "run_dir=run"]

LEAVES_THREADS = """
import atexit, functools, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from joblib.externals import loky

@functools.cache
def start():
    pool = ThreadPoolExecutor(1)
    pool.submit(time.sleep, 600)
    threading.Thread(target=time.sleep, args=[600]).start()
    atexit.register(lambda: time.sleep({cleaning}) or print("cleaned up", end=""))
    {more}

def bot(decision, seed):
    start()
    {move}
"""


@contextmanager
def started(command, folder):
    def hear_ctrl_c():  # which a job in the background ignores
        signal.signal(signal.SIGINT, signal.default_int_handler)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, preexec_fn=hear_ctrl_c, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "move", "cleaning", "more", "status"),
    [
        (LAUNCHER, "return 'p'", 4, "", 0),
        ([*INSTALLED, "evaluate"], "raise ValueError('no move')", 0, "atexit.register(pool.shutdown)", 1),
        ([*INSTALLED, "evaluate"], "raise KeyboardInterrupt", 0, "ProcessPoolExecutor(1).submit(time.sleep, 600)", 130),
        (LAUNCHER, "return 'p'", 0, "loky.get_reusable_executor(1).submit(time.sleep, 100)", 0),
    ],
    ids=["finished", "failed", "interrupted", "the pool of a parallel sweep"],
)
def test_stuck_threads_are_abandoned_and_the_rest_is_cleaned_up(tmp_path, program, move, cleaning, more, status):
    (tmp_path / "own.py").write_text(LEAVES_THREADS.format(move=move, cleaning=cleaning, more=more))
    with started([*program, *MATCH], tmp_path) as process:
        output, errors = process.communicate(timeout=60)
    assert process.returncode == status
    assert output.endswith("cleaned up") and "abandoned" in errors and "Traceback" not in errors


STUCK = """
import itertools, pathlib, time

def swallow():
    while True:
        try:
            time.sleep(600)
        except BaseException:
            pass

def bot(decision, seed):
    pathlib.Path("stuck").touch()
    {how}
"""
TRAINING = [*INSTALLED, "train", *SMOKE, "model=lookup", *(word for word in MATCH if word != "games=2")]


@pytest.mark.slow
@pytest.mark.parametrize("command", [[*LAUNCHER, *MATCH], TRAINING], ids=["evaluate", "train"])
@pytest.mark.parametrize(
    ("how", "status"), [("swallow()", 130), ("sum(itertools.repeat(0))", -signal.SIGINT)], ids=["deaf", "native"]
)
def test_a_second_ctrl_c_exits_at_once(tmp_path, command, how, status):
    (tmp_path / "own.py").write_text(STUCK.format(how=how))
    with started(command, tmp_path) as process:
        wait_until(lambda: (tmp_path / "stuck").exists() or process.poll() is not None)
        for _ in range(2):
            time.sleep(0.5)
            assert process.poll() is None, process.stderr.read()
            process.send_signal(signal.SIGINT)
        assert process.wait(5) == status  # a shell reports both as 130


@pytest.mark.slow
def test_a_stalled_endpoint_does_not_keep_a_python_caller_alive(tmp_path):
    asked, released = threading.Event(), threading.Event()

    def stall(path, body):
        asked.set()
        released.wait(60)
        return 503, {}, {}

    with serving(stall) as url:
        script = f"import selfplay; selfplay.evaluate('env=kuhn', 'players.first=openai:m@{url}/v1', games=4)"
        with started([sys.executable, "-c", script], tmp_path) as process:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            process.wait(10)
        released.set()


def test_a_daemon_pool_keeps_order_passes_errors_on_and_cancels_what_waits():
    pool, running, released = DaemonPool(1), threading.Event(), threading.Event()
    assert list(pool.map(abs, [-1, -2, -3])) == [1, 2, 3]
    assert isinstance(pool.submit(int, "x").exception(), ValueError)
    stuck, waiting = pool.submit(lambda: running.set() or released.wait()), pool.submit(abs, 1)
    running.wait()
    pool.shutdown()
    released.set()
    wait_until(waiting.cancelled)
    assert stuck.result()
