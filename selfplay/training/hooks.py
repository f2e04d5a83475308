"""Runs a training run's evaluation hooks. The leader calls each hook, and all ranks share the model's work."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from selfplay.evaluation.hooks.hook import Hook, load_hooks
from selfplay.evaluation.hooks.live import LivePolicy, answer
from selfplay.evaluation.matches import Estimates, eval_rows, match_records
from selfplay.runs.folder import Row
from selfplay.support.errors import SelfplayError, unknown
from selfplay.training.experiment import Experiment

if TYPE_CHECKING:
    from selfplay.training.trainer import Trainer


class HookError(SelfplayError):
    """Raised on every rank together, with the run as it was before the hooks began."""


def hooks_of(experiment: Experiment) -> list[Hook]:
    """Load and check the hooks, and hand them to the checkpoints."""
    adapted = _policies_with_adapters(experiment)
    if experiment.config.evaluation.hooks and not adapted:
        raise SelfplayError("evaluation.hooks measure a language model, and this run trains none")
    hooks = load_hooks(experiment.config.evaluation.hooks)
    for hook in hooks:
        if missing := set(hook.declared("policies") or ()) - set(adapted):
            raise SelfplayError(f"the hook {hook.label}: {unknown('policy', missing.pop(), adapted)}")
        experiment.game.plugins[f"hook {hook.label}"] = hook.function
    return hooks


def _policies_with_adapters(experiment: Experiment) -> list[str]:
    return [policy for policy, owner in experiment.owners.items() if not experiment.policies[owner].small_model]


class HookRunner:
    def __init__(self, trainer: "Trainer", hooks: Sequence[Hook]) -> None:
        self._trainer, self._ranks, self._hooks = trainer, trainer.ranks, hooks

    def run(self, stage: str, round_number: int) -> tuple[list[Row], list[Row]]:
        """Return the leader's `eval` rows and records. All ranks must call this."""
        if not self._hooks:
            return [], []
        results: tuple[list[Row], list[Row]] = [], []
        if self._ranks.leads:
            functions = [hook.function for hook in self._hooks]
            states = [(item, deepcopy(item.state_dict())) for item in functions if hasattr(item, "state_dict")]
            message: Any = None
            try:
                results = self._call_hooks(stage, round_number)
            except SelfplayError as error:
                message = str(error)
                for function, state in states:  # they will all be called for this stage again
                    function.load_state_dict(state)
            self._ranks.from_leader(message)
        else:
            while isinstance(message := self._ranks.from_leader(None), tuple):
                self._run_shard(*message)
        self._trainer.release_caches()
        if message is not None:
            raise HookError(message)
        return results

    def _call_hooks(self, stage: str, round_number: int) -> tuple[list[Row], list[Row]]:
        experiment, adapters = self._trainer.experiment, self._trainer.adapters
        assert adapters is not None
        rows: list[Row] = []
        records: list[Row] = []
        for hook in self._hooks:
            by_owner: dict[str, Estimates] = {}
            for policy in dict.fromkeys(hook.declared("policies") or _policies_with_adapters(experiment)):
                if (owner := experiment.owners[policy]) not in by_owner:  # a shared adapter is measured once
                    model = adapters.policies[owner].model
                    live = LivePolicy(owner, stage, round_number, model, partial(self._distribute, owner))
                    by_owner[owner] = hook(live)
                lower_is_better = tuple(f"{hook.label}.{name}." for name in hook.declared("lower_is_better") or ())
                for row in eval_rows(experiment.game, stage, round_number, policy, "", by_owner[owner]):
                    labels = {"hook": hook.label, "lower_is_better": f"{row['metric']}.".startswith(lower_is_better)}
                    rows.append(row | {"opponent": "none", "setting": hook.setting} | labels)
                records += match_records(stage, round_number, policy, by_owner[owner])
        return rows, records

    def _distribute(self, owner: str, jobs: list[Any]) -> list[Any]:
        self._ranks.from_leader((owner, jobs))
        shards = self._run_shard(owner, jobs)
        if errors := [shard for shard in shards if isinstance(shard, str)]:
            raise SelfplayError(errors[0])
        return [result for shard in shards for result in shard]

    def _run_shard(self, owner: str, jobs: list[Any]) -> list[Any]:
        """Return each rank's results, or its error, which the leader then raises inside the hook."""
        adapters = self._trainer.adapters
        assert adapters is not None
        shard: list[Any] | str
        try:
            policy = adapters.policies[owner]
            shard = answer(policy.sampler, policy.adapter, self._ranks.shard(jobs), self._trainer.in_flight)
        except Exception as error:
            shard = str(error) or repr(error)
        return self._ranks.gather(shard)
