"""A command that is given a stored run takes from that run whatever its command line does not name."""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from selfplay.cluster.launcher import launched_rank
from selfplay.commands.compose.habits import GROUPS
from selfplay.commands.compose.overrides import CUSTOM, PLUGIN_GROUPS, chooses_preset, key_of, keys_set_by, parse
from selfplay.config.commands import with_name
from selfplay.config.nested import Key, copy_key, leaves
from selfplay.config.operational import is_operational
from selfplay.core.plugins import name_and_options
from selfplay.learn.algorithms import BUILT_IN
from selfplay.runs.folder import RunFolder, names_a_run, run_and_snapshot
from selfplay.runs.identity import different_experiment
from selfplay.runs.places import located_config, spelt_like
from selfplay.runs.trust import in_hydra_syntax, refuse_unnamed
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)

NO_EXPERIMENT = "none"
_IDENTIFIED_BY_NAME = (*PLUGIN_GROUPS, "model")
"""A preset of these groups names only which one it is. Its other values are defaults, which a release may retune."""

Values = dict[str, Any]


@dataclass(frozen=True)
class CommandLine:
    command: str
    overrides: Sequence[str]
    presets: Path
    compose: Callable[[Sequence[str]], Values]
    """It composes other overrides from the built-in presets alone."""
    has_own_configs: bool = False
    algorithms: Collection[str] = ()
    """The algorithms that the command names. Other code, which only a stored run names, is never loaded."""
    set_keys: Collection[Key] = ()
    """The keys that a file or an override has set. The others have a default from a tuning or a class."""
    earlier: Sequence[str] = ()
    """The words of the commands that began the stored run, and the runs from which it branched."""

    def after(self, run: RunFolder) -> "CommandLine":
        """Return this command line with the words that began `run`."""
        words, seen = [], set()
        with suppress(SelfplayError):  # a damaged parent must not stop its branch
            while run.path not in seen:
                seen.add(run.path)
                words += run.info().get("command_line", ())
                if (parent := located_config(run)["from_run"]) and names_a_run(parent):
                    run = RunFolder(run_and_snapshot(parent)[0])
        return replace(self, earlier=words)

    def was_typed(self, key: Key) -> bool:
        """Say whether an earlier command typed this key, in which case no preset replaces it."""
        typed = _keys_in(self.earlier) - set(GROUPS)
        return any(".".join(key[:depth]) in typed for depth in range(1, len(key) + 1))

    def settings(self, values: Mapping[str, Any], new: Callable[["CommandLine", Values], Values]) -> Values:
        """Merge the composed `values` with the stored ones for an old run, and have `new` complete them otherwise."""
        values = {key: with_name(value) if key in PLUGIN_GROUPS else value for key, value in values.items()}
        if self.command == "train":
            values["experiment"] = self.experiment or NO_EXPERIMENT
        run = RunFolder(Path(str(values.get("run_dir"))).expanduser())
        if values.get("run_dir") is None or not run.is_stored:
            return new(self, values)
        if run.info().get("command") != self.command or not (run.has_begun or self._names_only_operational_keys):
            return new(self, values)
        stored = located_config(run)
        settings = deepcopy(stored)
        named = self.after(run).named_keys(values, stored)
        for key in named:
            copy_key(key, values, settings)
        alike = spelt_like(stored, run, settings)
        renamed = [
            f"  {group}.name: was {stored[group].get('name')}, now {alike[group].get('name')}"
            for group in _IDENTIFIED_BY_NAME
            if group in stored and alike[group].get("name") != stored[group].get("name")
        ]
        before, now = own_model_names(stored), own_model_names(alike)
        for dotted in sorted(before.keys() | now.keys()):
            if before.get(dotted) != now.get(dotted):
                renamed.append(f"  {dotted}: was {before.get(dotted)}, now {now.get(dotted)}")
        if renamed:  # the run's other keys would not even fit
            raise different_experiment(run, renamed)
        refuse_unnamed(run.path, settings, values)
        if self._repeats_the_command_of(run) and not launched_rank()[0] and (kept := _differences(values, settings)):
            shown = ", ".join(".".join(key) for key in kept[:8]) + (", ..." if len(kept) > 8 else "")
            log.warning("The run keeps its own settings where the presets now have others: %s", shown)
        return settings

    def _repeats_the_command_of(self, run: RunFolder) -> bool:
        """Only then do the composed values show what the presets have become. A run that has a start took its own."""
        info = run.info()
        if self._names_only_operational_keys or info.get("started_from") or run.config()["from_run"]:
            return False
        if "command_line" not in info:  # the first release did not record it
            return any(key_of(override) in (*_IDENTIFIED_BY_NAME, "experiment") for override in parse(self.overrides))
        if any(word.startswith("--config") for word in info["command_line"]) and not self.has_own_configs:
            return False
        first = {key for key in _keys_in(info["command_line"]) if key == "experiment" or not is_operational(key)}
        return first <= _keys_in(self.overrides)

    @property
    def experiment(self) -> str | None:
        return next((str(o.value()) for o in parse(self.overrides) if key_of(o) == "experiment" and o.value()), None)

    @property
    def _names_only_operational_keys(self) -> bool:
        keys = [key_of(override) for override in parse(self.overrides)]
        others = [key for key in keys if key == "experiment" or not (is_operational(key) or key.startswith("hydra"))]
        return not others and not self.has_own_configs

    def named_keys(self, values: Values, stored: Values) -> list[Key]:
        named: list[Key] = [("run_dir",), ("verbose",), ("quiet",)]
        for override in parse(self.overrides):
            if key_of(override) in _IDENTIFIED_BY_NAME and chooses_preset(override):
                named.append((key_of(override), "name"))
            elif key_of(override) not in ("experiment", "tuning") and not key_of(override).startswith("hydra"):
                named += [_naming_key(key, values, stored) for key in keys_set_by(override)]
        chosen = self.experiment
        began_from = stored.get("experiment") or (chosen and self._nearest_experiment(values, stored))
        if self.has_own_configs or chosen not in (None, began_from):
            # A user's file or another experiment names whatever it changes in the run's own presets.
            presets, defaults = dict(leaves(self.from_presets(values, began_from))), self.compose([])
            presets = {key: value for key, value in presets.items() if key not in algorithm_names(values)}
            presets |= {(group, "name"): defaults[group]["name"] for group in PLUGIN_GROUPS if group in defaults}
            changed = [key for key, value in leaves(values) if key not in presets or presets[key] != value]
            named += self._without_repeats(changed, named, values, stored)
        return [key for key in named if key != ("experiment",)]

    def _without_repeats(self, changed: list[Key], typed: list[Key], values: Values, stored: Values) -> list[Key]:
        """To choose the run's own preset again undoes neither what was typed over it, nor the run's tuning."""
        chosen = {word for word in self.overrides if word.startswith(("env=", "experiment="))}
        if not chosen or not chosen <= set(self.earlier):
            return changed
        if ("algorithm", "name") in typed and values["algorithm"]["name"] != stored["algorithm"]["name"]:
            return [key for key in changed if key[0] == "algorithm" or not self.was_typed(key)]
        return [key for key in changed if (key in self.set_keys or key[1:] == ("name",)) and not self.was_typed(key)]

    def _nearest_experiment(self, values: Values, stored: Values) -> str | None:
        """The first release did not record the experiment, so take the one that differs from the run the least."""
        if not (distance := len(_differences(values, stored))):
            return self.experiment
        distances = {}
        for name in [NO_EXPERIMENT, *sorted(file.stem for file in self.presets.glob("experiment/*.yaml"))]:
            with suppress(SelfplayError):
                distances[name] = len(_differences(self.from_presets(stored, name), stored))
        distances.pop(str(self.experiment), None)
        rival = min(distances, key=distances.__getitem__, default=None)
        return rival if rival and distances[rival] <= distance else self.experiment

    def from_presets(self, like: Values, experiment: str | None) -> Values:
        """Compose this command line from built-in presets alone, with the game, algorithm and schedule of `like`."""
        words = []
        for group in like.keys() & set(PLUGIN_GROUPS):
            name = like[group].get("name")
            words += [f"{group}={name}"] if self._is_preset(group, name) else [f"{group}={CUSTOM}", f"{group}.name=_"]
        for path, name in algorithm_names(like).items():
            if name in BUILT_IN or name in self.algorithms:
                words.append(f"++{'.'.join(path)}={in_hydra_syntax(name)}")
        if self._is_preset("experiment", experiment):
            words.append(f"experiment={experiment}")
        for override in parse(self.overrides):
            key, word = key_of(override), override.input_line or ""
            if key.startswith("hydra") or override.is_delete():
                continue
            if not chooses_preset(override) or not (key == "algorithm" or (self.presets / key).is_dir()):
                words.append(f"++{word.lstrip('+')}")
            elif key not in (*PLUGIN_GROUPS, "experiment") and self._is_preset(key, override.value()):
                words.append(word)
        return self.compose(words)

    def _is_preset(self, group: str, name: object) -> bool:
        if group == "algorithm":
            return name in BUILT_IN
        return name in [file.stem for file in self.presets.glob(f"{group}/*.yaml")]


def _naming_key(key: Key, values: Values, stored: Values) -> Key:
    """To choose a policy's model again names only which one it is, as `model=` does."""
    new, old = (own_model_names(config).get(".".join((*key, "name"))) for config in (values, stored))
    return (*key, "name") if new and new == old else key


def own_model_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Find each `policies.NAME.model.name`."""
    return {
        ".".join(key): name for key, name in leaves(values) if key[0] == "policies" and key[2:] == ("model", "name")
    }


def algorithm_names(values: Mapping[str, Any]) -> dict[Key, str]:
    """Find the name of the run's algorithm, and of each policy that has its own."""
    return {
        (*key[:-1], "name"): name_and_options({key[-1]: name})[0]
        for key, name in leaves(values)
        if key[-2:] in (("algorithm", "name"), ("algorithm", "_target_")) and isinstance(name, str)
    }


def _keys_in(words: Sequence[str]) -> set[str]:
    keys = (word.partition("=")[0].lstrip("+~") for word in words if "=" in word and not word.startswith("-"))
    return {re.sub(r"^algo\b", "algorithm", key) for key in keys if not key.startswith("hydra")}


def _differences(values: Values, stored: Values) -> list[Key]:
    """List the keys that both have, with other values. A phase's unset sizes count as equal."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items() if item is not None}
        return list(map(plain, value)) if isinstance(value, list) else value

    old = dict(leaves(stored))
    return [
        key
        for key, value in leaves(values)
        if key in old and plain(old[key]) != plain(value) and not is_operational(".".join(key))
    ]
