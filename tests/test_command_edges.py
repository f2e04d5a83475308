"""Commands under a game's file that also says how to train, and under a reader that leaves early."""

import os
import sys

import pytest
from helpers import ROOT

from selfplay import SelfplayError
from selfplay.cli import main
from selfplay.commands.compose.composition import compose_config
from selfplay.config.commands import CheckConfig, EvaluateConfig, PlayConfig, ServeConfig


@pytest.mark.parametrize(
    ("command", "config"),
    [("check", CheckConfig), ("evaluate", EvaluateConfig), ("play", PlayConfig), ("serve", ServeConfig)],
)
def test_a_games_file_may_hold_training_keys_but_the_command_line_may_not(tmp_path, command, config):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/own.yaml").write_text("# @package _global_\ndefaults: [kuhn]\nrounds: 3\nwarm_start: {matches: 2}")
    overrides = ["env=own", f"hydra.searchpath=[file://{tmp_path}]"]
    assert config.read(compose_config(command, overrides)).env.name == "kuhn"
    with pytest.raises(SelfplayError, match="rounds"):
        config.read(compose_config(command, [*overrides, "rounds=4"]))


def test_the_manuals_check_of_the_relay_prints_a_match(monkeypatch, capsys):
    monkeypatch.chdir(ROOT / "examples" / "own_study")
    words = "selfplay check env=relay show=true matches=2 cheats.matches=0 --config-dir ."
    monkeypatch.setattr(sys, "argv", words.split())
    main()
    assert "The clerk says" in capsys.readouterr().out


def test_a_reader_that_has_left_is_no_error(smoke_run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "argv", ["selfplay", "show", str(smoke_run.path)])
        main()
