"""Finds the frozen players that `selfplay exploit` attacks: stages of runs in groups of seeds, and any other player."""

import re
from collections.abc import Sequence
from os import fspath
from pathlib import Path
from typing import NamedTuple

from selfplay.core.plugins import is_code
from selfplay.players.exports import is_export
from selfplay.results.comparison.compare import finished_groups, notes_on_runs
from selfplay.results.comparison.selection import Selection, Stage
from selfplay.runs.files import exists
from selfplay.runs.folder import RunFolder, run_and_snapshot
from selfplay.support.errors import SelfplayError


class Target(NamedTuple):
    name: str
    stage: Stage | None = None
    """None for a player that is no run, whose name is then its value in `players`."""

    @property
    def run(self) -> RunFolder | None:
        return self.stage.run if self.stage else None

    def player(self, policy: str) -> str:
        """A run's stage is named by its adapter's folder, since `@best` moves when the run goes on."""
        if self.stage:
            return str(self.stage.run.handed_over(policy, self.stage.name).resolve())
        is_merged = exists(Path(self.name).expanduser() / "config.json")
        return f"hf:{Path(self.name).expanduser().resolve()}" if is_merged else self.name


def is_override(word: object) -> bool:
    """Tell `key=value` from a target. A sweep's folders and groups also have = in their names."""
    if not isinstance(word, str) or not re.match(r"[+~]*[\w./]*\w=|~[\w.]+$", word):
        return False
    return not exists(run_and_snapshot(word)[0]) and ("/" not in word.partition("=")[0] or word.startswith("hydra/"))


def find_targets(selections: Sequence[Selection]) -> tuple[dict[str, list[Target]], list[str]]:
    """Return the groups by name, and notes on what was left out."""
    groups: dict[str, list[Target]] = {}
    notes: list[str] = []
    for selection in selections:
        if isinstance(selection, str | Path) and _is_player(name := fspath(selection)):
            found = {name: [Target(name)]}
        else:
            finished, unfinished = finished_groups(selection)
            notes += [*unfinished, *(note for group in finished for note in notes_on_runs(group))]
            found = {group.name: [Target(str(stage), stage) for stage in group.stages] for group in finished}
        for name in found.keys() & groups.keys():
            raise SelfplayError(f"{name} is named twice")
        groups |= found
    for stage in (target.stage for targets in groups.values() for target in targets):
        if stage and stage.info["command"] != "train":
            raise SelfplayError(f"{stage} holds the results of `{stage.info['command']}`, and no trained policy")
        if stage and stage.name in (None, "last", "best") and stage.run.status() == "running":
            raise SelfplayError(f"{stage.run} is still training. Wait for it, or name a round, as in {stage.run}@1")
    if not groups:
        raise SelfplayError("name what to attack, as in: selfplay exploit RUN@start RUN --policy user")
    return groups, notes


def _is_player(spec: str) -> bool:
    if exists(path := Path(spec).expanduser()):
        return is_export(path) or is_code(spec)
    return spec.isidentifier() or spec.startswith(("hf:", "openai:", "http://", "https://")) or _is_bot(spec)


def _is_bot(spec: str) -> bool:
    return is_code(spec) and not exists(Path(spec.partition(":")[0]), as_folder=True)
