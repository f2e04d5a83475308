"""Runs the tutorial's own commands and code, with the tiny model in place of the download."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SMOKE

from selfplay.cli import main

STUDY = ROOT / "examples" / "own_study"


def blocks(language, page="own-study"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "tutorials" / f"{page}.md").read_text(), re.DOTALL)


def test_the_tutorial_shows_the_files_as_they_are():
    assert (STUDY / "trips.csv").read_text().startswith(blocks("csv")[0])
    assert (STUDY / "pay.py").read_text() == blocks("python")[0]


def test_the_rows_are_those_that_their_script_writes(tmp_path):
    runpy.run_path(shutil.copy(STUDY / "make_trips.py", tmp_path))
    assert (tmp_path / "trips.csv").read_text() == (STUDY / "trips.csv").read_text()


@pytest.mark.slow
def test_the_tutorial_goes_from_a_csv_file_to_a_compared_and_exported_adapter(
    model_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(STUDY, tmp_path / "study"))
    tiny, printed = [*SMOKE, f"model.name={model_folder()}"], {}
    for command in map(shlex.split, blocks("sh")):
        monkeypatch.setattr(
            sys, "argv", command + {"train": tiny, "generate": ["sampling.max_tokens=2"]}.get(command[1], [])
        )
        main()
        printed[command[1]] = capsys.readouterr().out
    assert list(printed) == ["check", "train", "compare", "export", "generate"]
    assert "Wrote 400 rows" in printed["generate"]
    assert "Name only the destination." in printed["check"]
    assert re.search(r"assistant: no difference shown.*paired on 4 cases", " ".join(printed["compare"].split()))
    (tmp_path / "use.py").write_text(blocks("python")[-1])
    assert len(runpy.run_path(str(tmp_path / "use.py"))["reply"]) > 0


def test_the_tools_tutorial_shows_the_class_as_it_is():
    assert blocks("python", "tools")[0] in (ROOT / "examples" / "tools" / "orders.py").read_text()


@pytest.mark.slow
def test_the_tools_tutorial_goes_from_a_class_to_an_export_and_trains_an_agent(
    model_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "tools", tmp_path / "study"))
    monkeypatch.syspath_prepend(".")
    tiny = [*SMOKE, f"model.name={model_folder()}", "schedule.steps=1", "sampling.max_tokens=8"]
    printed = []
    for command in map(shlex.split, "".join(blocks("sh", "tools")).replace("\\\n", "").splitlines()):
        if command[0] == "python":
            monkeypatch.setattr(sys, "argv", command[1:])
            runpy.run_path(command[1], run_name="__main__")
        else:
            monkeypatch.setattr(sys, "argv", command + tiny * (command[1] == "train"))
            main()
        printed.append(capsys.readouterr().out)
    checked, _, shown, _, used, agent_checked, _ = printed
    assert all(tool in checked for tool in ("find_account", "list_orders", "cancel_order"))
    assert "I no longer want" in shown and "Reward: 0.0" in used and "completions a match" in agent_checked
    assert (tmp_path / "study" / "parcels-run" / "adapters" / "assistant").is_dir()


def test_the_hardening_tutorial_shows_its_class_as_it_is():
    assert all(code in (ROOT / "examples/injection/refunds.py").read_text() for code in blocks("python", "injection"))


@pytest.mark.slow
def test_the_hardening_tutorial_goes_from_tools_to_an_exploited_and_exported_defender(
    model_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "injection", tmp_path / "study"))
    small = ["schedule.steps=1", "schedule.group_size=2", "sampling.max_tokens=8", "env.max_calls=2"]
    added = {"train": [*SMOKE, f"model.name={model_folder()}", *small], "exploit": ["experiment=smoke", *small]}
    printed = {}
    for command in map(shlex.split, "".join(blocks("sh", "injection")).replace("\\\n", "").splitlines()):
        monkeypatch.setattr(sys, "argv", command + added.get(command[1], []))
        main()
        printed[command[1]] = " ".join(capsys.readouterr().out.split())
    assert list(printed) == ["check", "train", "exploit", "export"]
    assert "No fresh attacker was tried" in printed["train"]
    assert re.search(r"A fresh mutator trained for 4 matches.*user: no difference shown", printed["exploit"])
    assert "fresh mutator with 4 training matches" in Path("defender/README.md").read_text()
    assert Path("defender/adapter_model.safetensors").exists()
