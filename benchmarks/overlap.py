"""Times steps through a stand-in for vLLM, with and without `sampler.overlap`, where sampling is as slow as the update.

The stand-in and the trainer get a core each. The model is tiny, and is paid for replies that hold a digit.
"""

import argparse
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import requests
from tenacity import Retrying, stop_after_delay, wait_fixed

import selfplay
from selfplay.lm.tiny import tiny_model, tiny_tokenizer
from selfplay.runs.folder import Row

STAND_IN = Path(__file__).parents[1] / "tests" / "vllm_stand_in.py"
TASK = (
    "env=task",
    "env.reward={name:regex,pattern:'[0-9]'}",
    "model=tiny",
    "sampling.max_tokens=4",
    "schedule.groups=4",
    "schedule.group_size=8",
    "algorithm.learning_rate=2e-4",
    "rounds=1",
    "warm_start.max_steps=0",
    "evaluation.games=0",
    "evaluation.validation_games=0",
    "logger=none",
    "threads=1",
    "sampler=vllm",
    "sampler.concurrency=2",
)


@contextmanager
def stand_in(model: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        STAND_IN,
        "serve",
        model,
        "--logprobs-mode",
        "processed_logprobs",
        "--max-logprobs",
        1024,
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with subprocess.Popen([*map(str, command), "--port", str(port)], env=environment) as server:
        try:
            Retrying(stop=stop_after_delay(120), wait=wait_fixed(1))(requests.get, f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def steps_of(*overrides: str) -> list[Row]:
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        return [row for row in selfplay.train(*TASK, *overrides, f"run_dir={folder}").metrics if "phase" in row]


def parts(steps: list[Row]) -> tuple[float, float]:
    """Return the median seconds of sampling and of the update."""
    return median(s["sampling_seconds"] for s in steps), median(s["seconds"] - s["sampling_seconds"] for s in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        tiny_model().save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
        with stand_in(Path(folder)) as url:
            served = (f"model.name={folder}", f"sampler.urls=[{url}]")
            epochs = 4
            for _ in range(2):  # the update is lengthened by epochs until it takes as long as sampling
                sampling, update = parts(steps_of(*served, "schedule.steps=4", f"algorithm.epochs={epochs}", "seed=99"))
                epochs = max(1, round(epochs * sampling / update))
            for seed in range(arguments.seeds):
                sized = (*served, f"schedule.steps={arguments.steps}", f"algorithm.epochs={epochs}", f"seed={seed}")
                serial, overlapped = (steps_of(*sized, f"sampler.overlap={on}") for on in (False, True))
                without, with_ = (fmean(step["seconds"] for step in steps) for steps in (serial, overlapped))
                rewards = [
                    fmean(step["reward"] for step in part) for s in (serial, overlapped) for part in (s[:3], s[-3:])
                ]
                print(
                    "seed {}, {} epochs: sampling {:.2f} s, update {:.2f} s;".format(seed, epochs, *parts(serial)),
                    f"a step {without:.2f} s, with overlap {with_:.2f} s, {without / with_:.2f} times as fast;",
                    "reward {:.2f} to {:.2f}, with overlap {:.2f} to {:.2f}".format(*rewards),
                    flush=True,
                )


if __name__ == "__main__":
    main()
