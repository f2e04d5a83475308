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
_LOG_LINES, _LOG_WIDTH = 100, 500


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


def run_checks(
    commands: Mapping[str, Sequence[str]], seconds: float, folder: Path, report: Path, rehearsal: bool = False
) -> dict[str, Any]:
    """The command of a check leaves its figures in `folder`, as lines of JSON. The report is saved after each."""
    deadline, unit = time.monotonic() + seconds, seconds / sum(SHARES[name] for name in commands)
    results: dict[str, Any] = {name: {"status": "not run"} for name in commands}

    def save() -> None:
        summary = [_summary(*result) for result in results.items()]
        text = json.dumps({"rehearsal_on_a_cpu": rehearsal, "summary": summary, "checks": results}, indent=2)
        text = text.replace(str(folder), "TMP").replace(str(ROOT), ".").replace(f"{Path.home()}/", "~/")
        report.write_text(text + "\n", encoding="utf-8")

    save()
    later = seconds
    for name, command in commands.items():
        later -= unit * SHARES[name]
        started, log, figures = time.monotonic(), folder / f"{name}.log", folder / f"{name}.jsonl"
        figures.touch()
        status = run_check(command, max(deadline - later - started, 0), log)
        results[name] = {"status": status, "seconds": round(time.monotonic() - started, 1)}
        for line in figures.read_text(encoding="utf-8").split("\n")[:-1]:
            results[name] |= json.loads(line, parse_float=lambda number: float(f"{float(number):.4g}"))
        if status != "passed":
            lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
            results[name]["log"] = [line[:_LOG_WIDTH] for line in lines[-_LOG_LINES:]]
        save()
        print(_summary(name, results[name]), flush=True)
    return results


def _summary(name: str, result: Mapping[str, Any]) -> str:
    seconds = f", {result['seconds']:.0f} s" if "seconds" in result else ""
    return f"{name}: {result['status']}{seconds}" + (f" ({result['note']})" if "note" in result else "")


def _require_a_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no CUDA device. `make gpu ARGS=--rehearse` runs the checks on a CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, help="by default outputs/gpu-report.json, or gpu-rehearsal.json")
    parser.add_argument("--minutes", type=float, default=7.8, help="the limit for all checks together")
    parser.add_argument("--only", nargs="+", choices=list(SHARES), default=list(SHARES), help="run these checks")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, with shrunk models and workloads")
    arguments = parser.parse_args()
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    deadline = time.monotonic() + 60 * arguments.minutes
    if not arguments.rehearse:
        _require_a_gpu()
    report = arguments.report or Path("outputs", "gpu-rehearsal.json" if arguments.rehearse else "gpu-report.json")
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.open("a").close()
    except OSError as error:
        parser.error(f"--report cannot be written: {error}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running check is ended too
    with TemporaryDirectory() as folder:
        script = [sys.executable, str(Path(__file__).with_name("gpu_checks.py"))]
        device = "cpu" if arguments.rehearse else "cuda"
        commands = {name: [*script, name, folder, device] for name in SHARES if name in arguments.only}
        results = run_checks(commands, deadline - time.monotonic(), Path(folder), report, arguments.rehearse)
    print(f"The report is {report}")
    sys.exit(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    main()
