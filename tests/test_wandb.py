"""What W&B is sent, read back from the real client's offline files."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import smoke

from selfplay.config.sections import LoggerConfig
from selfplay.results.wandb_logging.entries import training_steps
from selfplay.results.wandb_logging.tracking import replay


def sent(run):
    """Return the history, the tables and the raw log of the run's one offline W&B run, and remove it."""
    (log,) = run.path.glob("wandb/offline-run-*/run-*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "history", "--keys", "*", "--limit", "1000", str(log)]
    history = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)["rows"]
    tables = [json.loads(file.read_text()) for file in log.parent.glob("files/media/table/*.json")]
    found = history, sorted(tables, key=lambda table: table["data"][0][0]), log.read_bytes()
    shutil.rmtree(run.path / "wandb")
    return found


def curve(history, axis, key):
    return [(row[axis], pytest.approx(row[key])) for row in history if key in row]


@pytest.mark.slow
def test_a_run_and_its_sync_send_every_step_the_matches_the_adapters_and_the_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "data"))
    labels = ["logger.name=my-name", "logger.tags=[my-tag]", "logger.notes=my-notes", "logger.artifacts=true"]
    labels.append("logger.matches=true")
    run = smoke(tmp_path / "run", "env=kuhn", "rounds=2", "logger.mode=offline", *labels)
    live = sent(run)
    (tmp_path / "secret").write_text("not of the run")
    (run.snapshot_folder(2) / "player" / "link.txt").symlink_to(tmp_path / "secret")
    replay(run, LoggerConfig.read(run.config()["logger"] | {"project": "chosen-here"}))
    synced = sent(run)

    trained = [row for row in run.metrics if row["kind"] == "train"]
    rewards = list(enumerate((row["reward"] for row in trained if row["stage"] == "round"), start=1))
    losses = [(row["step"], row["loss"]) for row in trained if row["stage"] == "warm_start"]
    assert len(rewards) > 2
    assert losses
    for history, tables, log in (live, synced):
        assert curve(history, "train_step", "step/player/reward") == rewards
        assert curve(history, "warm_start_step", "warm_start/player/loss") == losses
        assert [number for number, _ in curve(history, "round", "eval/player/exploitability")] == [0, 1, 2]
        assert [table["data"][0][0] for table in tables] == [0, 1, 2]
        turn = next(run.episodes("eval-round-0002"))["turns"][0]
        assert f"(seat {turn['seat']}): {turn['reply']}" in tables[2]["data"][0][-1]
        for word in ("my-name", "my-tag", "my-notes", "adapter_model.safetensors", "round-2"):
            assert word.encode() in log
    assert live[1] == synced[1]
    assert b"chosen-here" in synced[2]
    assert b"link.txt" not in synced[2]
    replay(run, LoggerConfig())
    assert b"adapter_model.safetensors" not in sent(run)[2]


def test_policies_that_learn_together_share_a_step_and_a_repeated_phase_does_not():
    def row(policy, phase):
        return {"kind": "train", "stage": "round", "round": 1, "phase": phase, "step": 1, "policy": policy}

    rows = [row("a", "both"), row("b", "both"), row("a", "a"), row("a", "a"), row("b", "b")]
    assert [len(step) for step in training_steps(rows)] == [2, 1, 1, 1]
