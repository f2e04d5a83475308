"""The checks of `gpu.py`. Each yields its figures as it goes, and raises if something is wrong."""

import json
import os
import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from random import Random
from typing import Any

import torch
from measure import Setup, alone
from workloads import WORKLOADS, Workload

import selfplay

ROOT = Path(__file__).parents[1]
MAX_LOGPROB_GAP = 0.1
_PACKAGES = {"torch", "transformers", "accelerate", "peft", "trl", "flash-attn", "flash_attn", "deepspeed", "selfplay"}

Figures = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: str

    @property
    def is_rehearsal(self) -> bool:
        return self.device == "cpu"

    def setup(self, size: str) -> Setup:
        from random_models import random_model

        model = random_model("shrunk" if self.is_rehearsal else size, self.folder, self.device)
        return Setup(model, self.device, min(torch.get_num_threads(), 8), "bfloat16", rate_seconds=0.1)

    def overrides(self, size: str) -> list[str]:
        model = [f"model.name={self.setup(size).model}", f"model.device={self.device}", "model.dtype=bfloat16"]
        return [*model, "experiment=smoke", "evaluation.both_ways=false", "logger=none"]

    @property
    def dialogue(self) -> Workload:
        workload = replace(WORKLOADS["dialogue"], steps=3, trl_runs=(("generate", 1), ("continuous", 0)))
        return replace(workload, group_size=2, turns=2, steps=1) if self.is_rehearsal else workload


def machine(bench: Bench) -> Figures:
    versions = {each.name: each.version for each in distributions() if each.name in _PACKAGES}
    yield {"python": platform.python_version(), "packages": versions, "cuda": torch.version.cuda}
    yield {"processor": torch.cpu.get_capabilities().get("cpu_name"), "cores": os.cpu_count()}
    if not bench.is_rehearsal:
        card = torch.cuda.get_device_properties(0)
        yield {"gpu": card.name, "gpu_gib": card.total_memory / 2**30, "gpus": torch.cuda.device_count()}


def parity(bench: Bench) -> Figures:
    import pytest

    tests: dict[str, dict[str, Any]] = {}

    class Outcomes:
        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" or not report.passed:
                found = {"reason": report.longrepr[-1]} if report.skipped else dict(report.user_properties)
                tests[report.nodeid.partition("::")[2]] = {"outcome": report.outcome, **found}

    os.environ["SELFPLAY_TEST_DEVICE"] = bench.device
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={bench.folder / 'parity'}"]
    status = pytest.main([str(ROOT / "tests" / "test_gpu.py"), *options], [Outcomes()])
    counts = Counter(test["outcome"] for test in tests.values())
    yield {"note": ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())), "tests": tests}
    if status or not counts["passed"]:
        raise RuntimeError("the parity tests did not pass")


def noise(row: object, replies: Mapping[str, list[str]]) -> float:
    """A random model earns no real reward, and would then have no gradient."""
    return Random(repr(replies)).random()


def _train_and_continue(bench: Bench, name: str, *game: str) -> dict[str, Any]:
    for rounds in (1, 2):
        run_dir = f"run_dir={bench.folder / name}"
        run = selfplay.train(*bench.overrides("0.6B"), *game, f"rounds={rounds}", run_dir, quiet=True)
    steps = [row for row in run.metrics if "logprob_gap" in row]
    gap, trained = max(row["logprob_gap"] for row in steps), {row["round"] for row in steps if row["grad_norm"]}
    if not gap < MAX_LOGPROB_GAP or len(trained) < 2:
        raise RuntimeError(f"sampler and trainer are {gap:g} apart, and the rounds with a gradient are {trained}")
    return {"logprob_gap": gap, "step_seconds": [row["seconds"] for row in steps]}


def _game(bench: Bench) -> dict[str, Any]:
    return _train_and_continue(bench, "game", "env=avalon")


def _task(bench: Bench) -> dict[str, Any]:
    data = f"env.data={ROOT / 'examples' / 'own_study' / 'trips.csv'}"
    return _train_and_continue(
        bench, "task", "env=task", data, f"env.reward={__file__}:noise", "sampling.max_tokens=12"
    )


def _tool_task(bench: Bench) -> dict[str, Any]:
    """A random model would never call a tool, so its replies are steered, as in the benchmark."""
    from ours_tools import helpdesk_settings, steered
    from steering import Steering, template_file
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(bench.setup("0.6B").model)
    tokenizer.chat_template = template_file().read_text()
    few = {"schedule.steps": 1, "schedule.groups": 1, "evaluation.games": 2, "evaluation.validation_games": 0}
    keys = helpdesk_settings("ours", bench.folder / "rows") | few | {"sampling.max_tokens": 96}
    with steered(Steering(tokenizer)):
        return _train_and_continue(bench, "tool_task", *(f"{key}={value}" for key, value in keys.items()))


def smoke(bench: Bench) -> Figures:
    """Train a round, and continue with a second. One run's failure does not stop the others."""
    errors = []
    for name, run in {"game": _game, "task": _task, "tool_task": _tool_task}.items():
        try:
            yield {name: run(bench)}
        except Exception as error:
            errors.append(error)
            yield {f"{name}_error": repr(error)}
    if errors:
        raise ExceptionGroup("smoke runs failed", errors)


def benchmark(size: str, bench: Bench) -> Figures:
    from step import measure_ours, measure_trl

    setup, workload = bench.setup(size), bench.dialogue
    ours, script = measure_ours(workload, setup, [])
    yield {"model": Path(setup.model).name, "workload": "dialogue", **ours}
    trl = measure_trl(workload, setup, script, repeats=1 if bench.is_rehearsal else 3)
    yield trl | {"speed_up": trl["trl_s"] / ours["ours_s"]}


def _trained_peak(*overrides: str) -> dict[str, float]:
    from selfplay.commands.estimate import peak_memory

    selfplay.train(*overrides, quiet=True)
    return peak_memory()


def memory(bench: Bench) -> Figures:
    overrides = [*bench.overrides("4B"), "env=avalon"]
    yield {"estimate": alone(selfplay.estimate, *overrides)}
    yield {"run": alone(_trained_peak, *overrides, f"run_dir={bench.folder / 'memory'}")}


def profile(bench: Bench) -> Figures:
    from profiling import profile_step

    yield profile_step(bench.dialogue, bench.setup("0.6B"))


CHECKS: dict[str, Callable[[Bench], Figures]] = {
    "machine": machine,
    "parity": parity,
    "smoke": smoke,
    "benchmark": partial(benchmark, "0.6B"),
    "benchmark_large": partial(benchmark, "4B"),
    "memory": memory,
    "profile": profile,
}

if __name__ == "__main__":
    check, folder, device = sys.argv[1:]
    with Path(folder, f"{check}.jsonl").open("w", encoding="utf-8") as lines:
        for figures in CHECKS[check](Bench(Path(folder), device)):
            print(json.dumps(figures), file=lines, flush=True)
