"""Asks math-verify whether two expressions are equal, under a time limit and from any thread."""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from selfplay.support.errors import SelfplayError

CPU_SECONDS = 3.0
MAX_EXPRESSION = 1000

log = logging.getLogger(__name__)


class _Worker:
    """Starts its process on first use, and again after a comparison has timed out."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def compare(self, answer: str, gold: str) -> bool:
        with self._lock:
            self._process = process = self._process or subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("math_worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, "PYTHONHASHSEED": "0"},
            )
            assert process.stdin and process.stdout
            verdict = ""
            try:
                with suppress(BrokenPipeError):
                    print(json.dumps([answer, gold, CPU_SECONDS]), file=process.stdin, flush=True)
                if verdict := process.stdout.readline():
                    return verdict == "1\n"
                status = process.wait()
            finally:
                if not verdict:  # a late verdict must not be taken for the next pair's
                    self.stop()
        if status != -signal.SIGPROF:
            raise SelfplayError(f"math-verify ended with status {status} while it graded {answer!r:.80}")
        log.warning("the answer %.80r took over %g s to grade, and counts as wrong", answer, CPU_SECONDS)
        return False

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


_worker = _Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.forget)


@lru_cache(maxsize=2**14)
def symbolically_equal(answer: str, gold: str) -> bool:
    """Compare two pieces of LaTeX. One that is too long, or takes too long, is not equal."""
    return max(len(answer), len(gold)) <= MAX_EXPRESSION and _worker.compare(answer, gold)
