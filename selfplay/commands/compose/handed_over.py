"""Reads what `chat`, `generate`, `serve` and `load_policy` use of a run or an export: its policies and prompts."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from selfplay.commands.compose.composition import compose_config, resolved_values
from selfplay.commands.compose.habits import as_overrides
from selfplay.commands.compose.inheriting import training_run
from selfplay.commands.compose.overrides import typed_keys
from selfplay.config.nested import merged
from selfplay.config.sections import SHARED, ModelConfig, SamplingConfig
from selfplay.games.conversation.prompter import Prompter
from selfplay.games.conversation.prompting import (
    PROMPT_KEYS,
    Prompting,
    learning_roles,
    named_tools,
    prompt_settings,
    shared_systems,
)
from selfplay.players.exports import export_source, is_export
from selfplay.players.measured import MEASURED_FILE, PRECISION_KEYS, saved_settings
from selfplay.players.sources import ModelSource, Source, run_source, source_in_run
from selfplay.runs.folder import RunFolder, names_a_run, run_and_snapshot, run_holding
from selfplay.runs.splits import columns_of
from selfplay.runs.trust import refuse_unnamed
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.secrets import REFERENCE, FromEnvironment, as_written, from_environment, map_strings

if TYPE_CHECKING:
    from selfplay.players.standalone import StandalonePlayer

log = logging.getLogger(__name__)

_PLAIN_TASK = {"name": "task", "data": "rows", "reward": []}
"""Takes a row's prompt or messages as they stand."""
_SAMPLING_KEYS = {"temperature", "top_p", "top_k"}


class HandedOver:
    def __init__(
        self,
        spec: str,
        policy: str | None,
        settings: Mapping[str, Any],
        how: str = "",
        all_roles: bool = False,
        every_policy: bool = False,
    ):
        """With `all_roles` and no `policy`, a conversation's run gives every policy, and with `every_policy` any
        run does. `how` says how to name one.
        """
        self.spec, self._settings, self._named_policy = spec, settings, policy
        words = as_overrides((), {key: value for key, value in settings.items() if key in ("model", "seed")})
        named = compose_config("play", words)
        self.seed, model = named["seed"], ModelConfig.read(named["model"], "model")
        self.path, snapshot = run_and_snapshot(spec)
        self.run: RunFolder | None = None
        if not names_a_run(spec) and is_export(self.path):
            if snapshot is not None:
                raise SelfplayError(f"{self.path} is an export, which has one stage; leave out @{snapshot}")
            if run := run_holding(self.path):  # an adapter that still lies in its run
                self.run, name = run, self.path.resolve().name
                sources = {name: source_in_run(run, {name: self.path.resolve()}, model)}
            else:
                name = saved_settings(self.path).policy or policy or "policy"
                sources = {name: export_source(self.path, name, model)}
            if policy not in (None, name) and name != SHARED:
                raise SelfplayError(f"{self.path} holds the policy '{name}', and not '{policy}'")
        elif not names_a_run(spec):
            raise SelfplayError(
                f"{self.path} is neither a run folder nor an export. `selfplay runs` lists the runs here"
            )
        else:
            self.run = run = training_run(spec)[0]
            takes_all = run.learners() and (every_policy or (all_roles and learning_roles(run.config()["env"])))
            names = [policy] if policy else run.learners() if takes_all else [run.only_policy(how)]
            sources = {name: run_source(run, snapshot, [name], model) for name in names}
            known = {*(by_role := run.info()["policies"]), *by_role.values()}
            if policy not in (None, SHARED, *known):  # a shared adapter would answer to any name
                raise SelfplayError(unknown("policy", policy, known))
        precision = {key: getattr(model, key) for key in PRECISION_KEYS if f"model.{key}" in typed_keys(words)}
        self.sources: dict[str, Source] = {name: self._as_named(source, precision) for name, source in sources.items()}

    def _as_named(self, source: Source, precision: Mapping[str, Any]) -> Source:
        if not isinstance(source, ModelSource):
            return source
        if not isinstance(named := self._settings.get("sampling", {}), Mapping):
            raise SelfplayError("sampling takes keys, as in sampling.max_tokens=200")
        sampling = SamplingConfig.read({**source.sampling, **named}, "sampling").model_dump()
        return source._replace(model=source.model.model_copy(update=precision), sampling=sampling)

    def players(self, greedy: bool) -> dict[str, "StandalonePlayer"]:
        """A language model needs no game, so it loads without the game's data and code."""
        models = {name: source for name, source in self.sources.items() if isinstance(source, ModelSource)}
        if len(models) < len(self.sources):
            raise SelfplayError(f"{self.spec} is no language model, so it reads no text. Try `selfplay play`")
        from selfplay.players.standalone import standalone_players

        return standalone_players(models, greedy)

    def policy_of(self, role: str) -> str:
        return role if role in self.sources else next(iter(self.sources))

    @property
    def has_tools(self) -> bool:
        """Say whether the run gave the policy tools, or the settings do."""
        stored = self.run.config()["env"] if self.run else (saved_settings(self.path).prompting or {}).get("env")
        named = self._settings.get("env")
        return bool(named_tools(merged(stored or {}, named if isinstance(named, Mapping) else {})))

    def prompter(self, system: str | None = None) -> Prompter:
        """Prompt as the run did, but for the keys of `env` that the settings name."""
        named = self._settings.get("env")
        named = {key: value for key, value in named.items() if key in PROMPT_KEYS} if isinstance(named, Mapping) else {}
        prompting = self._prompting
        if prompting.env is None:
            return Prompter(Prompting(env=merged(_PLAIN_TASK, named)), system=system)
        env = merged(prompting.env, named)
        variables = {key: value for key, value in env.items() if from_environment(value)}
        refuse_unnamed(self.path, {"env": merged(named_tools(env), variables)}, {"env": named})
        systems = {} if named.keys() & {"roles", "turns", "prompts"} else prompting.systems
        roles = [self._named_policy] if self._named_policy else list(self.sources)
        prompting = prompting.model_copy(update={"env": env, "systems": systems})
        return Prompter(prompting, None if roles == [SHARED] else roles, system)

    @cached_property
    def _prompting(self) -> Prompting:
        if not all(isinstance(source, ModelSource) for source in self.sources.values()):
            return Prompting()
        if self.run:
            prompting = prompting_of(self.run, self.sources)
        elif (saved := saved_settings(self.path)).prompting is None:
            log.warning(
                "warning: %s does not record how its run prompted it, so it lacks the run's templates, and perhaps "
                "its sampling.max_tokens. To have them, export the run again",
                self.path,
            )
            return Prompting()
        else:
            stored = map_strings(saved.prompting, _marked) if saved.reads_environment else saved.prompting
            prompting = Prompting.read(stored, f"{self.path / MEASURED_FILE}: prompting")
        if prompting.env is None:
            log.warning("note: this policy's game does not make its prompts from rows, so yours go as they stand")
        return prompting


def prompting_of(run: RunFolder, policies: Collection[str]) -> Prompting:
    env = run.config()["env"]
    if not (roles := [role for role in learning_roles(env) if role in policies or SHARED in policies]):
        return Prompting()
    systems = shared_systems(run.episodes(), roles)
    return Prompting(env=prompt_settings(env, roles), systems=systems, columns=tuple(columns_of(run)))


def exported_prompting(run: RunFolder, policy: str) -> dict[str, Any]:
    """Return what an export records, so that it is prompted as its run was."""
    prompting = dict(prompting_of(run, [policy]))
    reads_environment = bool(from_environment(prompting))
    return {"policy": policy, "prompting": as_written(prompting), "reads_environment": reads_environment}


def _marked(text: str) -> str:
    return FromEnvironment(text) if REFERENCE in text else text


def add_arguments(parser: ArgumentParser, example: str) -> None:
    """Add what `chat` and `generate` share, after their own positional arguments."""
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"as in sampling.max_tokens=200 {example}")
    parser.add_argument("--policy", help="one of the run's policies")
    parser.add_argument("--sample", action="store_true", help="sample as the run's evaluation did, and not greedily")
    parser.add_argument("--system", metavar="TEXT", help="in place of the run's system prompt")
    parser.add_argument("--field", action="append", default=[], metavar="NAME=TEXT", help="a field for every row")


def read_arguments(chosen: Namespace, env_keys: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, str], bool]:
    """Return the settings, the fields, and whether to decode greedily, which a named temperature turns off."""
    settings = resolved_values(chosen.overrides)
    sections = {"": ("env", "model", "sampling", "seed"), "env.": (*PROMPT_KEYS, *env_keys)}
    for (prefix, valid), given in zip(sections.items(), (settings, settings.get("env", {})), strict=True):
        for key in given if isinstance(given, Mapping) else ["name"]:
            if key not in valid:
                raise SelfplayError(unknown("key", f"{prefix}{key}", (f"{prefix}{name}" for name in valid)))
    if odd := next((word for word in chosen.field if "=" not in word[1:]), None):
        raise SelfplayError(f"--field {odd:.60}: write it as NAME=TEXT")
    sampling = settings.get("sampling")
    samples = chosen.sample or (isinstance(sampling, Mapping) and bool(sampling.keys() & _SAMPLING_KEYS))
    return settings, dict(word.split("=", 1) for word in chosen.field), not samples
