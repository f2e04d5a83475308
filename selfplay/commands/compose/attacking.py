"""Composes the runs in which a new attacker learns against a frozen target.

The game's rules and the attacker's base model come from the targets' runs. How the attacker learns comes from the
game's presets, so that it does not depend on what a run did with that seat.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from selfplay.arena.seating import policy_of, sides
from selfplay.commands.compose.attack_plan import for_success_alone, laid_out
from selfplay.commands.compose.composition import compose_config, expanded, explained
from selfplay.commands.compose.continuing import Values, own_model_names
from selfplay.commands.compose.overrides import CONFIG_DIR, CUSTOM, chooses_preset, key_of, parse, typed_keys
from selfplay.commands.compose.rules import is_same, other_rules, rules_of, training_options
from selfplay.commands.compose.targets import Target
from selfplay.config.commands import TrainConfig
from selfplay.config.nested import Key, copy_key, leaves, merged
from selfplay.config.sections import SHARED
from selfplay.results.exploits.record import defenders_of
from selfplay.runs.folder import RunFolder
from selfplay.runs.places import located_config
from selfplay.runs.trust import in_hydra_syntax, refuse_unnamed
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.secrets import from_environment

FIRST_SEED = 1000
_WITHOUT_TUNING = ("conversation", "agent")
"""These presets know nothing of the game that a user declares with them."""
_LEARNING = (
    "algorithm",
    "schedule",
    "rounds",
    "rows",
    "warm_start",
    "curriculum",
    "policies",
    "sampling",
    "evaluation",
)


class Attacker:
    """The start, tuning and budget of the attacker that every target of one command meets."""

    def __init__(
        self,
        runs: Sequence[RunFolder],
        policy: str | None,
        words: Sequence[str],
        matches: int | None = None,
        trusted: Mapping[str, Any] = {},
    ) -> None:
        """`trusted` is a config that the user's command has named already, besides `words`."""
        words, self.notes = expanded(words), list[str]()
        with explained():
            self._typed = {tuple(key.split(".")) for key in typed_keys(words) if not key.startswith("hydra")}
            self._chosen = {key_of(override) for override in parse(words) if chooses_preset(override)}
        if "from_run" in self._chosen:
            raise SelfplayError("from_run: name the runs to attack as arguments, as in: selfplay exploit RUN")
        if "epochs" in self._chosen:
            raise SelfplayError("epochs: give the attacker's budget with --matches")
        # A run in which both sides learnt has a model for the attacker.
        self._reference = max(runs, key=lambda run: len(run.learners()) + (SHARED in run.learners()), default=None)
        self.values = self._composed(words, trusted)
        self.game = TrainConfig.read(self.values).make_game()
        self.sides = self._sides_of(policy or self._only_defender())
        self.policy = policy_of(self.game, self.sides[0])
        self.name = policy_of(self.game, next(side for side in sides(self.game) if side != self.sides[0]))
        if self._reference:
            self._check_same_game(runs)
            if not self._lacks_presets:
                self._reset_seat()
            self._seat_officials(self._reference)
        self._aim()
        self.values |= laid_out(self.values, self.name, matches, keeps_rounds="rounds" in self._chosen)
        self._choose_seed({run.config()["seed"] for run in runs})

    def warm_start(self) -> Values | None:
        """Return the config of the run that all attacks start from, unless the attacker needs no warm start."""
        own = self.values["policies"].get(self.name, {}).get("warm_start", {})
        steps = own.get("max_steps", self.values["warm_start"]["max_steps"])
        if not steps:
            return None
        changes = {"players": {self.sides[0]: self.game.reference_bot}, "rounds": 0}
        return merged(self.values, changes | {"evaluation": {"games": 0, "validation_games": 0}})

    def against(self, target: Target, side: str, start: Path | None) -> Values:
        """Return the config of an attack on one side. `start` is the run of the warm start."""
        values = merged(self.values, {"players": {side: target.player(self.policy)}, "exploiting": side})
        warm_start = {"max_steps": 0, "data": None} | ({"start_from": f"{start}@warm_start"} if start else {})
        values = merged(values, {"policies": {self.name: {"warm_start": warm_start}}})
        if target.run:
            stored = located_config(target.run)
            for key in self._prompts_of(self.policy) - self._typed:
                if key[-2] != "prompts" or "prompts" in stored["env"]:
                    copy_key(key, stored, values)
            refuse_unnamed(target.run.path, {"env": values["env"]}, self._named)
        return values

    def plays_the_game_of(self, run: RunFolder) -> bool:
        return not self._other_rules(self.values["env"], located_config(run)["env"])

    def _composed(self, words: Sequence[str], trusted: Mapping[str, Any]) -> Values:
        if "logger" not in self._chosen | {key[0] for key in self._typed}:
            words = ["logger=none", *words]
        if (run := self._reference) is None:
            if "env" not in self._chosen:
                raise SelfplayError("no target is the folder of a run, so name the game, as in env=duel")
            self._named = self._presets = compose_config("train", words)
            return self._with_typed(self._presets | {"players": {}}, self._named)
        stored, began = located_config(run), run.info().get("command_line", ())
        has_configs = any("hydra.searchpath" in word for word in words)
        names_game = "env" in self._chosen or ("env", "name") in self._typed
        preset = [] if names_game else _preset_of(stored["env"]["name"], began if has_configs else ())
        named = compose_config("train", [*preset, *words])
        self._named = merged(named, trusted)
        self._presets = presets = compose_config("train", [*preset, *self._conditions(stored), *words])
        values: Values = {**presets, "env": stored["env"], "players": {}}
        had_configs = any(word.startswith(("--config", "-c")) or "hydra.searchpath" in word for word in began)
        is_unknown = had_configs or stored["env"]["name"] in _WITHOUT_TUNING or not _has_preset(stored["env"]["name"])
        self._lacks_presets = is_unknown and not has_configs
        if self._lacks_presets:
            values |= self._learning_of(stored, compose_config("train", preset))
            self.notes.append(f"The game's own tuning is not at hand, so the attacker learns with that of {run}.")
        values = self._with_typed(self._on_bases_of(run, values), named)
        if names_game and named["env"]["name"] != stored["env"]["name"]:
            if not is_same(named["env"]["name"], stored["env"]["name"]):
                raise SelfplayError(f"{run} plays {stored['env']['name']}, and not {named['env']['name']}")
            values["env"]["name"] = named["env"]["name"]
        refuse_unnamed(run.path, values, self._named)
        return values

    def _kept_bases(self, stored: Values) -> list[Key]:
        """List the run's sections that name a base model, but for those in whose place the command names another."""
        if "model" in self._chosen or ("model", "name") in self._typed:
            return []
        own = (tuple(key.split("."))[:-1] for key in own_model_names(stored))
        return [("model",), *(key for key in own if self._typed.isdisjoint({key, (*key, "name")}))]

    def _on_bases_of(self, run: RunFolder, values: Values) -> Values:
        stored, values = located_config(run), deepcopy(values)
        for key in self._kept_bases(stored):
            copy_key(key, stored, values)
            if revision := run.revisions().get(".".join(key)):
                reduce(getitem, key, values)["revision"] = revision
        return merged(values, {"model": {"device": self._presets["model"]["device"]}})

    def _conditions(self, stored: Values) -> list[str]:
        """Spell out the run's game options and models, on which a tuning may depend."""
        options = [key for key in stored["env"] if key not in ("name", *training_options(stored["env"]))]
        words: list[str] = []
        for key in [*(("env", key) for key in options), *((*key, "name") for key in self._kept_bases(stored))]:
            value = reduce(getitem, key, stored)
            if key[-1].isidentifier() and not isinstance(value, dict | list) and key not in self._typed:
                words.append(f"++{'.'.join(key)}={'_' if from_environment(value) else in_hydra_syntax(value)}")
        return words

    def _learning_of(self, stored: Values, plain: Values) -> Values:
        """Take a run's training settings, but for what the command's presets change in `plain`."""
        values = deepcopy({key: stored[key] for key in _LEARNING})
        for section in (values, *values["policies"].values()):
            section.get("warm_start", {}).pop("start_from", None)
            if isinstance(section.get("model"), dict):
                del section["model"]
        values["evaluation"] |= {"hooks": []}
        values["schedule"] = self._presets["schedule"] | {
            key: stored["schedule"][key] for key in ("steps", "groups", "group_size", "phases")
        }
        if "algorithm" in self._chosen:
            values["algorithm"] = self._presets["algorithm"]
        before = dict(leaves(plain))
        for key, value in leaves(self._presets) if "experiment" in self._chosen else ():
            if key[0] in _LEARNING and before.get(key) != value:
                copy_key(key, self._presets, values)
        if any(key[0] == "schedule" for key in self._typed) or "experiment" in self._chosen:
            values["schedule"]["phases"] = self._presets["schedule"]["phases"]
        return values

    def _with_typed(self, values: Values, named: Values) -> Values:
        values = deepcopy(values)
        for key in self._typed | {(key,) for key in self._chosen & {"rounds"}}:
            copy_key(key, named, values)
        return values

    def _only_defender(self) -> str:
        policies = defenders_of(self.values["env"], self.game.contestants) or self.game.contestants
        if len(policies) > 1:
            raise SelfplayError(f"name the policy to attack, with --policy. The game has: {', '.join(policies)}")
        return policies[0]

    def _sides_of(self, policy: str) -> list[str]:
        """A policy that plays both sides, as in poker, is attacked on each."""
        both = sides(self.game)
        if len(both) != 2:
            raise SelfplayError(f"an attack needs a game of two sides, and '{self.game.setting}' has {len(both)}")
        if not (found := [side for side in both if policy in (side, policy_of(self.game, side))]):
            raise SelfplayError(unknown("policy", policy, {*both, *self.game.contestants}))
        return found

    def _roles_of(self, policy: str) -> list[str]:
        return [role for role, owner in self.game.policies.items() if owner == policy]

    def _prompts_of(self, policy: str) -> set[Key]:
        """A policy's system prompts are a part of it, and not of the game."""
        declared = self.values["env"].get("roles")
        systems = {("env", "roles", policy, "system")} if isinstance(declared, dict) and policy in declared else set()
        return {("env", "prompts", name) for name in (policy, *self._roles_of(policy))} | systems

    def _other_rules(self, env: Values, other: Values) -> list[Key]:
        prompts = self._prompts_of(self.policy) | self._prompts_of(self.name)
        return [key for key in other_rules(env, other) if key not in prompts]

    def _check_same_game(self, runs: Sequence[RunFolder]) -> None:
        assert self._reference
        first = located_config(self._reference)["env"]
        for run in runs:
            keys = self._other_rules(first, env := located_config(run)["env"])
            if ("env", "name") in keys:
                raise SelfplayError(f"{self._reference} plays {first['name']}, but {run} plays {env['name']}")
            if unsettled := [".".join(key) for key in keys if not self._is_typed(key)]:
                raise SelfplayError(
                    f"{self._reference} and {run} play by different rules, in {', '.join(unsettled)}. "
                    f"Name the value under which all are attacked, as in {unsettled[0]}=VALUE"
                )

    def _is_typed(self, key: Key) -> bool:
        return any(key[:depth] in self._typed for depth in range(1, len(key) + 1))

    def _reset_seat(self) -> None:
        """Undo what the run did to train its policies: to the game's options, and to the attacker's prompts."""
        env, presets = self.values["env"], self._presets["env"]
        keys: set[Key] = {("env", key) for key in training_options(env)}
        keys |= self._prompts_of(self.name) if self.name != self.policy else set()
        if isinstance(presets.get("roles"), dict) and self.name in presets["roles"]:
            keys.add(("env", "roles", self.name))
        if "turns" in presets and rules_of(presets["turns"]) == rules_of(env["turns"]):
            keys.add(("env", "turns"))
        for key in sorted(keys):
            if key[1] in presets:
                copy_key(key, self._presets, self.values)

    def _seat_officials(self, run: RunFolder) -> None:
        stored = located_config(run)
        players = {key: spec for key, spec in stored["players"].items() if key in self.game.officials and spec}
        kept = {
            "players": players,
            "players_follow": {key: keys for key, keys in (stored["players_follow"] or {}).items() if key in players},
            "bots": {name: spec for name, spec in stored["bots"].items() if name in players.values()},
        }
        self.values |= {key: value | self.values[key] for key, value in kept.items()}
        refuse_unnamed(run.path, {key: self.values[key] for key in kept}, self._named)

    def _aim(self) -> None:
        values, env, game = self.values, self.values["env"], self.game
        for key in values["players"].keys() - game.officials.keys():
            raise SelfplayError(f"players.{key}: the targets and their attacker take the seats")
        wanted = for_success_alone(values, game, self.name)
        for key, _ in leaves(wanted):
            if not self._is_typed(key):
                copy_key(key, wanted, values)
        if "suites" in env:  # the attacker has no part in these
            env["suites"] = {}
        values["evaluation"]["exploit"] = False
        values["policies"] = {name: own for name, own in values["policies"].items() if name in game.contestants}
        if not (values["evaluation"]["games"] and values["evaluation"]["validation_games"]):
            raise SelfplayError("an attack is chosen and measured on held-out matches, so their numbers must not be 0")

    def _choose_seed(self, taken: Collection[int]) -> None:
        """A run's seed would bring back its own attacker, and the cases on which its best stage was chosen."""
        if "seed" not in self._chosen:
            self.values["seed"] = next(seed for seed in range(FIRST_SEED, 2**31) if seed not in taken)
        elif self.values["seed"] in taken:
            raise SelfplayError(f"seed={self.values['seed']} is that of a target's run, so its attacker is not fresh")


def _has_preset(name: str) -> bool:
    return name in [file.stem for file in CONFIG_DIR.glob("env/*.yaml")]


def _preset_of(name: str, began: Sequence[str]) -> list[str]:
    """Choose the preset of a run's game. `began` may name one of the user's own."""
    if own := [word for word in began if word.startswith("env=") and word[4:].replace("-", "_").isidentifier()]:
        return own[-1:]
    return [f"env={name}"] if _has_preset(name) else [f"env={CUSTOM}", "env.name=_"]
