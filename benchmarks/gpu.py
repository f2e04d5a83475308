"""Checks a GPU within eight minutes and without a network, and writes one report. `make gpu` runs this.

Each check is a process of its own, so that a crash or a hang costs only that check.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).parents[1]
SHARES = {"machine": 2, "parity": 6, "smoke": 10, "benchmark": 8, "benchmark_large": 10, "memory": 7, "profile": 4}
"""The checks in their order, with their parts of the time. What one does not use goes to the next."""
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}
_LOG_CHARACTERS = 8000


def run_check(command: Sequence[str], seconds: float, log: Path) -> str:
    """Run a command and all that it starts for at most so long, and say how it ended."""
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | _OFFLINE | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    with log.open("wb") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_checks(commands: Mapping[str, Sequence[str]], seconds: float, folder: Path, report: Path) -> dict[str, Any]:
    """The command of a check leaves its figures in `folder`, as lines of JSON. The report is saved after each."""
    deadline, unit = time.monotonic() + seconds, seconds / sum(SHARES[name] for name in commands)
    results: dict[str, Any] = {name: {"status": "not run"} for name in commands}
    later = seconds
    for name, command in commands.items():
        later -= unit * SHARES[name]
        started, log, figures = time.monotonic(), folder / f"{name}.log", folder / f"{name}.jsonl"
        figures.touch()
        status = run_check(command, max(deadline - later - started, 0), log)
        results[name] = {"status": status, "seconds": round(time.monotonic() - started, 1)}
        for line in figures.read_text(encoding="utf-8").split("\n")[:-1]:
            results[name] |= json.loads(line)
        if status != "passed":
            results[name]["log"] = log.read_text(encoding="utf-8", errors="replace")[-_LOG_CHARACTERS:].splitlines()
        text = json.dumps(results, indent=2).replace(str(folder), "TMP").replace(str(ROOT), ".")
        report.write_text(text.replace(f"{Path.home()}/", "~/") + "\n", encoding="utf-8")
        print(f"{name}: {status}, {results[name]['seconds']:.0f} s", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("outputs/gpu-report.json"))
    parser.add_argument("--minutes", type=float, default=7.8, help="the limit for all checks together")
    parser.add_argument("--only", nargs="+", choices=list(SHARES), default=list(SHARES), help="run these checks")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, with shrunk models and workloads")
    arguments = parser.parse_args()
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running check is ended too
    with TemporaryDirectory() as folder:
        script = [sys.executable, str(Path(__file__).with_name("gpu_checks.py"))]
        device = "cpu" if arguments.rehearse else "cuda"
        commands = {name: [*script, name, folder, device] for name in SHARES if name in arguments.only}
        results = run_checks(commands, 60 * arguments.minutes, Path(folder), arguments.report)
    print(f"The report is {arguments.report}")
    sys.exit(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    main()
