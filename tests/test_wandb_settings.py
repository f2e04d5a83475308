"""W&B's own settings stand, and it is sent no text that was not asked for."""

import json
import os
import subprocess
import sys

import pytest
from helpers import smoke
from stand_ins import Wandb, serving

import selfplay
from selfplay import SelfplayError
from selfplay.commands.sync import sync
from selfplay.results.wandb_logging.tracking import resolve_mode

QUICK = ("env=kuhn", "model=lookup", "warm_start.max_steps=0", "rounds=1", "logger=wandb")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


def set_in(folder, **settings):
    """Write what `wandb offline`, `wandb init` and `wandb login --host` do."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "settings").write_text("[default]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))


def logged(run_path):
    return b"".join(file.read_bytes() for file in run_path.glob("wandb/offline-run-*/**/*") if file.is_file())


@pytest.mark.parametrize("mode", ["offline", "disabled"])
@pytest.mark.parametrize("folder", ["wandb", "config", "elsewhere/wandb"])
def test_the_mode_in_a_settings_file_holds_unless_the_command_names_one(tmp_path, monkeypatch, mode, folder):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "elsewhere"))
    assert resolve_mode("auto") == "online"
    set_in(tmp_path / folder, mode=mode)
    assert (resolve_mode("auto"), resolve_mode("online")) == (mode, "online")


def test_the_key_is_that_of_the_server_in_the_settings(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:9 login user password {'0' * 40}\n")
    assert resolve_mode("auto") == "offline"
    set_in(tmp_path / "config", base_url="http://127.0.0.1:9")
    assert resolve_mode("auto") == "online"


def test_sync_sends_nothing_while_wandb_is_disabled(tmp_path, monkeypatch, capsys):
    run = smoke(tmp_path / "run", *QUICK, "logger=none")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    sync(run.path)
    assert "not sent" in capsys.readouterr().out and not (run.path / "wandb").exists()


@pytest.mark.slow
def test_its_labels_are_used_and_neither_matches_nor_an_error_are_sent(tmp_path, monkeypatch):
    labels = {"PROJECT": "their-project", "NAME": "their-name", "RUN_GROUP": "their-group", "TAGS": "their-tag"}
    for name, value in labels.items():
        monkeypatch.setenv(f"WANDB_{name}", value)

    def fail(row):
        if row["round"] == 2:
            raise SelfplayError("a private row")

    with pytest.raises(SelfplayError):
        selfplay.train(*QUICK, "experiment=smoke", rounds=2, run_dir="run", callbacks=[fail])
    sent = logged(tmp_path / "run")
    assert all(value.encode() in sent for value in labels.values())
    assert b"see run.json" in sent and b"a private row" not in sent
    assert not list(tmp_path.glob("run/wandb/**/*.table.json"))


AGENTS_TRIAL = """
import sys, selfplay, wandb
mine = wandb.init()
selfplay.train(*sys.argv[1:])
assert wandb.run is mine and wandb.setup().settings.sweep_id == "search"
wandb.log({"score": 1})
mine.finish()
"""


@pytest.mark.slow
def test_the_run_of_a_callers_agent_is_left_alone(tmp_path):
    server = Wandb()
    with serving(server.answer) as url:
        own = {"BASE_URL": url, "API_KEY": "0" * 40, "MODE": "online", "SWEEP_ID": "search", "RUN_ID": "trial"}
        own |= {"ERROR_REPORTING": "false", "CACHE_DIR": str(tmp_path)}
        environment = os.environ | {f"WANDB_{name}": value for name, value in own.items()}
        command = [sys.executable, "-c", AGENTS_TRIAL, *QUICK, "experiment=smoke", "run_dir=run"]
        subprocess.run(command, env=environment, check=True, timeout=200)
    assert [row.get("score") for row in server.runs["trial"]["history"]] == [1]
    ours = server.runs[json.loads((tmp_path / "run" / "run.json").read_text())["id"]]
    assert any("eval/player/exploitability" in row for row in ours["history"])
