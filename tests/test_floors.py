"""The smoke set that `make test-floors` runs on the oldest libraries. On the pinned ones, other tests cover it."""

import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from gpu import SHARES
from helpers import ROOT, smoke

from selfplay.commands.export import export

FLOORS = dict(line.split("==") for line in (ROOT / "floors.txt").read_text().splitlines() if "==" in line)
GAMES = ["avalon", "kuhn", "recalltrace", "mutation", "mindflayer", "commitment", "alignment", "task", "duel", "audit"]
at_the_floors = pytest.mark.skipif(not os.environ.get("SELFPLAY_FLOORS"), reason="for `make test-floors`")


def test_the_floors_that_are_tested_are_those_that_are_declared():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {f"{name}>={floor.removesuffix('.0')}" for name, floor in FLOORS.items()} <= set(declared)


@at_the_floors
def test_the_floors_are_installed():
    assert {name: version(name).partition("+")[0] for name in FLOORS} == FLOORS


@at_the_floors
@pytest.mark.parametrize("game", GAMES)
def test_every_game_trains(tmp_path, game):
    run = smoke(tmp_path, f"env={game}", "evaluation.games=2", "evaluation.both_ways=false", "sampling.max_tokens=24")
    assert run.info()["rounds_done"] == 1
    assert all(row.get("logprob_gap", 0) < 1e-3 for row in run.metrics)


@at_the_floors
@pytest.mark.parametrize(
    "setting", ["model.gradient_checkpointing=true", "model.attention=varlen", "model.attention=rows"]
)
def test_a_run_continues_and_is_exported(tmp_path, setting):
    for rounds in (1, 2):
        run = smoke(tmp_path / "run", "env=kuhn", setting, f"rounds={rounds}")
    assert any(row.get("grad_norm") for row in run.metrics)
    export(str(run.path), tmp_path / "merged", "merged")
    assert (tmp_path / "merged" / "model.safetensors").exists()


@at_the_floors
def test_make_gpu_is_rehearsed_without_a_hub_or_its_cache(tmp_path):
    report = tmp_path / "report.json"
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--rehearse", "--minutes", "30", "--report", report]
    command += ["--only", *SHARES.keys() - {"benchmark_large"}]  # shrunk, it is the same as `benchmark`
    status = subprocess.run(command, env=os.environ | {"HF_HOME": str(tmp_path / "hub")}).returncode
    whole = json.loads(report.read_text())
    checks = whole["checks"]
    assert {name: check["log"] for name, check in checks.items() if check["status"] != "passed"} == {}
    assert (status, whole["rehearsal_on_a_cpu"]) == (0, True)
    assert "skipped" in checks["parity"]["note"]
    assert any(test.get("gradient_error") for test in checks["parity"]["tests"].values())
    assert {"game", "task", "tool_task"} <= checks["smoke"].keys()
    assert checks["benchmark"]["speed_up"] > 0
    assert checks["memory"]["estimate"]["ram_gib"] > 0 < checks["memory"]["run"]["ram_gib"]
    assert any("aten::" in line for line in checks["profile"]["decode_step"])
