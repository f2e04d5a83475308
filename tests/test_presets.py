"""The built-in tunings and experiments say for which version of their game they were measured."""

import pytest

from selfplay.commands import list as listing
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.core.plugins import load_plugin

PRESETS = sorted([*CONFIG_DIR.glob("tuning/*.yaml"), *CONFIG_DIR.glob("experiment/*.yaml")])


def game_of(file):
    is_tuning = file.parent.name == "tuning"
    name = file.stem if is_tuning else compose_config("train", [f"experiment={file.stem}"])["env"]["name"]
    return load_plugin("selfplay.games", name, "game")


@pytest.mark.parametrize("file", PRESETS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_preset_was_measured_with_todays_game_or_says_that_it_was_not(file):
    found = listing.record(file)
    assert found, "add the line `# Measured with version N of the game.`, `# Not measured.` or `# Not run.`"
    assert listing.describe(file) != found[0][2:] or file.parent.name == "tuning", "the description comes first"
    if found["version"]:
        assert int(found["version"]) == game_of(file).version, "the game has changed: measure this again, or delete it"


def test_the_list_says_what_is_measured(capsys):
    listing.main([])
    lines = {words[0]: line for line in capsys.readouterr().out.splitlines() if (words := line.split())}
    assert lines["kuhn"].endswith("[measured]")
    assert lines["avalon_league"].endswith("[measured]")
    assert lines["openenv"].endswith("[not measured]")
    assert lines["avalon_4b_8gpu"].endswith("[not run]")
    assert not lines["alternating"].endswith("]")
