"""An error names the real cause, and advises nothing that would fail as well."""

import runpy

import pytest

from selfplay.commands.compose.composition import compose_config
from selfplay.data.prompting.prompts import task_fields
from selfplay.data.row import Row
from selfplay.support.errors import SelfplayError


@pytest.mark.parametrize(
    ("word", "message"),
    [
        *((word, "a setting of `selfplay train`") for word in ("logger=none", "+logger=none", "algo=grpo", "rounds=2")),
        ("players.user=M0@last", "no run or adapter at M0"),
        ("players.user=outputs/M0", "no run or adapter at outputs/M0"),
        ("players.user=naive", "unknown key"),
    ],
)
def test_an_override_that_evaluate_refuses_is_explained(word, message):
    with pytest.raises(SelfplayError, match=message):
        compose_config("evaluate", [word])


@pytest.mark.parametrize("cell", ["", " ", None, float("nan")])
def test_an_empty_prompt_is_no_missing_column(cell):
    with pytest.raises(SelfplayError, match="its 'Question' is empty"):
        task_fields(Row({"id": 9, "Question": cell}))


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_command_line_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["cli", "--help"])
    runpy.run_module("selfplay.cli", run_name="__main__")
    assert "usage: selfplay" in capsys.readouterr().out
