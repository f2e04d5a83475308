"""Runs hooks on language models. The leader calls each hook, and all ranks share the model's work."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import ModelConfig
from selfplay.core.game import Game
from selfplay.evaluation.hooks.hook import Hook
from selfplay.evaluation.hooks.live import LivePolicy, answer
from selfplay.evaluation.matches import Estimates, eval_rows, match_records
from selfplay.support.errors import SelfplayError, unknown

if TYPE_CHECKING:
    from selfplay.lm.lora.adapters import Adapter
    from selfplay.lm.sampling.sampler import LocalSampler

Row = dict[str, Any]


class HookError(SelfplayError):
    """Raised on every rank together, with the run as it was before the hooks began."""


class Subject(NamedTuple):
    name: str
    """Policies that share an adapter have the same name, and are measured once."""
    sampler: "LocalSampler"
    adapter: "Adapter"


def check_hooks(hooks: Iterable[Hook], models: Mapping[str, ModelConfig]) -> None:
    """Check that each hook can measure its policies, whose `models` are not loaded yet."""
    for hook in hooks:
        policies = hook.declared("policies") or list(models)
        if missing := set(policies) - set(models):
            raise SelfplayError(f"the hook {hook.label}: {unknown('policy', missing.pop(), models)}")
        if getattr(hook.function, "uses_tools", False):
            from selfplay.lm.loading import check_calls_tools

            for model in dict.fromkeys(models[policy] for policy in policies):
                check_calls_tools(model)


@dataclass(frozen=True)
class HookRunner:
    hooks: Sequence[Hook]
    subjects: Mapping[str, Subject]
    """By policy."""
    game: Game
    ranks: Ranks
    in_flight: int
    folder: Path
    """Where the hooks may leave this stage's files."""

    def run(self, stage: str, round_number: int) -> tuple[list[Row], list[Row]]:
        """Return the leader's `eval` rows and records. All ranks must call this."""
        if not self.hooks:
            return [], []
        results: tuple[list[Row], list[Row]] = [], []
        if self.ranks.leads:
            functions = [hook.function for hook in self.hooks]
            states = [(item, deepcopy(item.state_dict())) for item in functions if hasattr(item, "state_dict")]
            message: Any = None
            try:
                results = self._call_hooks(stage, round_number)
            except SelfplayError as error:
                message = str(error)
                for function, state in states:  # they will all be called for this stage again
                    function.load_state_dict(state)
            self.ranks.from_leader(message)
        else:
            while isinstance(message := self.ranks.from_leader(None), tuple):
                self._run_shard(*message)
        if message is not None:
            raise HookError(message)
        return results

    def _call_hooks(self, stage: str, round_number: int) -> tuple[list[Row], list[Row]]:
        rows: list[Row] = []
        records: list[Row] = []
        for hook in self.hooks:
            by_name: dict[str, Estimates] = {}
            for policy in dict.fromkeys(hook.declared("policies") or self.subjects):
                name, sampler, _ = self.subjects[policy]
                if name not in by_name:
                    folder = self.folder / hook.label / name
                    run = partial(self._distribute, policy)
                    by_name[name] = hook(LivePolicy(name, stage, round_number, sampler.predictor.model, run, folder))
                lower_is_better = tuple(f"{hook.label}.{metric}." for metric in hook.declared("lower_is_better") or ())
                for row in eval_rows(self.game, stage, round_number, policy, "", by_name[name]):
                    labels = {"hook": hook.label, "lower_is_better": f"{row['metric']}.".startswith(lower_is_better)}
                    rows.append(row | {"opponent": "none", "setting": hook.setting} | labels)
                records += match_records(stage, round_number, policy, by_name[name])
        return rows, records

    def _distribute(self, policy: str, jobs: list[Any]) -> list[Any]:
        self.ranks.from_leader((policy, jobs))
        shards = self._run_shard(policy, jobs)
        if errors := [shard for shard in shards if isinstance(shard, str)]:
            raise SelfplayError(errors[0])
        return [result for shard in shards for result in shard]

    def _run_shard(self, policy: str, jobs: list[Any]) -> list[Any]:
        """Return each rank's results, or its error, which the leader then raises inside the hook."""
        _, sampler, adapter = self.subjects[policy]
        shard: list[Any] | str
        try:
            shard = answer(sampler, adapter, self.ranks.shard(jobs), self.in_flight)
        except Exception as error:
            shard = str(error) or repr(error)
        return self.ranks.gather(shard)
