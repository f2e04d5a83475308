"""Times one whole training step, sampling and update, beside TRL's GRPOTrainer on the same tokens."""

import argparse
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from measure import Setup, alone, positive
from script import Script
from workloads import OURS_ONLY, WORKLOADS, Workload

from selfplay.support.errors import SelfplayError

FLOOR = "floor_s", "gflops", "distinct_tokens"
_USUAL_SPINS = "300000"  # GNU OpenMP's default, which on a quiet machine can only help TRL
PEERS = {
    "agent_s": "through env=agent",
    "trl_s": "TRL",
    "trl_cached_s": "TRL with a kept cache",
    "trl_vllm_s": "TRL with vLLM",
    "trl_async_s": "TRL's asynchronous trainer",
}


def _ours(workload: Workload, setup: Setup, overrides: Sequence[str]) -> Any:
    from ours import run_ours

    return run_ours(workload, setup, overrides)


def _trl(script: Script, setup: Setup, rollout: str, micro_batch: int, kl: float, repeats: int) -> Any:
    from peer import run_trl

    logging.disable(logging.WARNING)  # each turn would warn about the missing end token
    return run_trl(script, setup, rollout, micro_batch, kl, repeats)


def _ours_tools(workload: Workload, setup: Setup, overrides: Sequence[str], side: str) -> Any:
    from ours_tools import run_ours_tools

    return run_ours_tools(workload, setup, overrides, side)


def _trl_tools(workload: Workload, setup: Setup, rollout: str, micro_batch: int, repeats: int) -> Any:
    from peer_tools import run_trl_tools

    logging.disable(logging.WARNING)
    return run_trl_tools(workload, setup, rollout, micro_batch, repeats)


def _trl_async(script: Script, setup: Setup, group_size: int, server: str) -> Any:
    from peer_async import run_async

    return run_async(script, setup, group_size, server)


def _reported(run: dict[str, Any]) -> dict[str, Any]:
    """One setting can take many minutes."""
    times = ", ".join(f"{key} {run[key]:.1f}" for key in ("sampling_s", "update_s") if key in run)
    print(f"  TRL, {run['rollout']}, micro-batch {run['micro_batch']}: {times}", flush=True)
    return run


def best_of(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Sampling and update do not depend on each other's settings, so TRL gets the best time for each."""
    whole = [run for run in runs if "update_s" in run]
    update = min(whole, key=lambda run: run["update_s"])
    rollouts = [run for run in runs if run["rollout"] not in ("cached", "recorded")]
    stock = min(rollouts, key=lambda run: run["sampling_s"])
    cached = [run["sampling_s"] + update["update_s"] for run in runs if run["rollout"] == "cached"]
    return {
        "trl_s": stock["sampling_s"] + update["update_s"],
        "trl_sampling_s": stock["sampling_s"],
        "trl_update_s": update["update_s"],
        "trl_rss_mb": max(min(run["rss_mb"] for run in part) for part in (rollouts, whole)),
        "trl_best_rss_mb": max(stock["rss_mb"], update["rss_mb"]),
        **({"trl_cached_s": min(cached)} if cached else {}),
        "trl_runs": list(runs),
    }


def _keyed(figures: dict[str, Any], side: str) -> dict[str, Any]:
    return {key if key in FLOOR else f"{side}_{key}": value for key, value in figures.items()}


def _trl_settings(workload: Workload, setup: Setup, rows: int) -> list[tuple[str, int]]:
    """A GPU wants far larger micro-batches than a CPU."""
    return [(rollout, min(size if setup.device == "cpu" else 8 * size, rows)) for rollout, size in workload.trl_runs]


@patch.dict(os.environ)
def measure_tools(
    workload: Workload, setup: Setup, overrides: Sequence[str], with_trl: bool, repeats: int = 3
) -> dict[str, Any]:
    """Time one environment class under `env.tools`, in an agent's own loop, and under TRL."""
    from steering import check_alike

    sides = {side: alone(_ours_tools, workload, setup, overrides, side) for side in ("agent", "ours")}
    result = _keyed(sides["agent"], "agent") | _keyed(sides["ours"], "ours")
    if with_trl:
        os.environ["GOMP_SPINCOUNT"] = _USUAL_SPINS
        settings = _trl_settings(workload, setup, workload.groups * workload.group_size)
        runs = [_reported(alone(_trl_tools, workload, setup, *setting, repeats)) for setting in settings]
        result |= best_of(runs) | {"trl_work": runs[0]["work"]}
        sides |= {f"TRL ({run['rollout']}, {run['micro_batch']})": run for run in runs}
    check_alike({side: figures["work"] for side, figures in sides.items()})
    return result


def measure_ours(workload: Workload, setup: Setup, overrides: Sequence[str]) -> tuple[dict[str, Any], Script]:
    ours, script = alone(_ours, workload, setup, overrides)
    return _keyed(ours, "ours"), script


@patch.dict(os.environ)
def measure_trl(
    workload: Workload, setup: Setup, script: Script, repeats: int, vllm: bool = False, async_server: str | None = None
) -> dict[str, Any]:
    os.environ["GOMP_SPINCOUNT"] = _USUAL_SPINS
    runs = _trl_settings(workload, setup, len(script))
    result = best_of([_reported(alone(_trl, script, setup, *run, workload.kl, repeats)) for run in runs])
    if vllm:
        largest = max(size for _, size in runs)
        result["trl_vllm_s"] = alone(_trl, script, setup, "vllm", largest, workload.kl, repeats)["s"]
    if async_server and not (workload.mixed or workload.kl) and all(len(row) == 1 for row in script):
        result |= alone(_trl_async, script, setup, workload.group_size, async_server)
    return result


def _line(name: str, result: dict[str, Any]) -> str:
    ours = result["ours_s"]
    parts = [f"{name}: {ours:.1f} s, {result['ours_rss_mb']:,.0f} MB, {ours / result['floor_s']:.2f}x the floor"]
    for key, label in PEERS.items():
        if key in result:
            parts.append(f"{label} {result[key]:.1f} s ({result[key] / ours:.2f}x ours)")
    works = [f"  {key}: {json.dumps(work)}" for key, work in result.items() if key.endswith("_work")]
    return "\n".join(["; ".join(parts), *works])


def main() -> None:
    workloads = WORKLOADS | OURS_ONLY
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=list(workloads), help="repeatable; default: all")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    Setup.add_arguments(parser)
    parser.add_argument("--repeats", type=positive, default=3, help="of each of TRL's settings")
    parser.add_argument("--ours-only", action="store_true", help="skip TRL")
    parser.add_argument("--trl-vllm", action="store_true", help="also TRL with vLLM, which must be installed here")
    parser.add_argument("--async-server", metavar="URL", help="also AsyncGRPOTrainer, for single_turn")
    parser.add_argument("overrides", nargs="*", help="for our side, such as sampler=vllm sampler.urls=[URL]")
    arguments = parser.parse_args()
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that it builds
    setup, results = Setup.from_arguments(arguments), {}
    print(f"Precision: {setup.dtype}", flush=True)
    for name in arguments.workload or workloads:
        workload, with_trl = workloads[name], not arguments.ours_only
        if not workload.tools:
            results[name], script = measure_ours(workload, setup, arguments.overrides)
            if with_trl and workload.trl_runs:
                peers = arguments.trl_vllm, arguments.async_server
                results[name] |= measure_trl(workload, setup, script, arguments.repeats, *peers)
        elif "sampler=vllm" in arguments.overrides:
            print(f"{name}: skipped, since replies cannot be steered through vLLM", flush=True)
            continue
        else:
            results[name] = measure_tools(workload, setup, arguments.overrides, with_trl, arguments.repeats)
        print(_line(name, results[name]), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    try:
        main()
    except SelfplayError as error:
        raise SystemExit(f"error: {error}") from None
