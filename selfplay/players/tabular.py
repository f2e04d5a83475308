"""A game's tabular policy as a player, and its file."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.tabular import Parameters, Tabular
from selfplay.support.errors import SelfplayError

PARAMETERS_FILE = "tabular.json"


@dataclass(frozen=True, eq=False)
class TabularPlayer:
    name: str
    rule: Tabular
    parameters: Parameters
    greedy: bool = False

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        pairs = zip(decisions, seeds, strict=True)
        return [Reply(self.rule.reply(self.parameters, decision, seed, self.greedy)) for decision, seed in pairs]


def read_parameters(rule: Tabular, folder: Path) -> Parameters:
    file = folder / PARAMETERS_FILE
    try:
        stored = json.loads(file.read_bytes())
        parameters = {name: float(stored[name]) for name in rule.start}
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise SelfplayError(f"cannot read this policy's parameters from {file}: {error!r}") from None
    if not all(map(math.isfinite, parameters.values())):
        raise SelfplayError(f"{file} holds a parameter that is not finite")
    return parameters
