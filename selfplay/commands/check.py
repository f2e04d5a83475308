"""`selfplay check` runs the conformance check on the game that the config names."""

from collections.abc import Mapping
from typing import Any

from selfplay.config import CheckConfig
from selfplay.core.conformance import check_game, transcript
from selfplay.runs.display import printable


def run_check(values: Mapping[str, Any]) -> None:
    config = CheckConfig.read(values)
    game = config.make_game()
    check_game(game, config.matches)
    if config.show:
        print(printable(transcript(game, config.seed)))
    first = game.start()
    blind = (
        ""
        if game.seats == 1 or first.resample(0, 0)
        else " It has no `resample`, so leaks of secrets were not checked."
    )
    print(f"{game.setting} passes on {config.matches} seeds.{blind}")
