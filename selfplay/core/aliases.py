"""Every released import path and name that has since changed, and the import hook that keeps them working."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

ALIASES = {
    # Modules that have moved.
    "adapter_training": "training.adapter_training",
    "composition": "commands.composition",
    "core.datafiles": "data.files",
    "crossplay": "commands.crossplay",
    "examiner": "training.evaluator",
    "experiment": "training.experiment",
    "learn.adapter_policy": "learn.policies.adapter",
    "learn.chats": "data.chats",
    "learn.network_policy": "learn.policies.network",
    "learn.policy": "learn.policies.base",
    "learn.tabular_policy": "learn.policies.tabular",
    "lm.vllm_check": "lm.vllm.check",
    "lm.vllm_sampler": "lm.vllm.sampler",
    "lm.vllm_servers": "lm.vllm.servers",
    "matchmaker": "training.matchmaker",
    "offline": "commands.offline",
    "orchestrator": "training.orchestrator",
    "process": "cluster.process",
    "runs.report": "results.report",
    "saving": "training.saving",
    "sweeps": "commands.sweeps",
    "tools": "commands",
    "tools.check": "commands.check",
    "tools.estimate": "commands.estimate",
    "tools.export": "commands.export",
    "tools.listing": "commands.listing",
    "tools.play": "commands.play",
    "tools.report": "commands.report",
    "trainer": "training.trainer",
    # Names that have changed or moved, under the present path of the module that had them.
    "commands:ranks_for": "commands.opening:ranks_for",
    "commands:run_evaluation": "commands.evaluate:run_evaluation",
    "commands:run_training": "commands.train:run_training",
    "config:OPERATIONAL_KEYS": "core.operational:OPERATIONAL_KEYS",
    "config:is_operational": "core.operational:is_operational",
    "core.ranks:Ranks.stretch": "core.ranks:Ranks.shard",
    "core.ranks:Ranks.total": "core.ranks:Ranks.all_reduce",
    "core.ranks:Ranks.turns": "core.ranks:Ranks.round_robin",
    "games.mutation.tasks:read_tasks": "games.mutation.task_files:read_tasks",
    "learn.health:troubles": "learn.health:diagnose",
    "learn.optimizer:Optimizer.own_part": "learn.optimizer:Optimizer.shard",
    "learn.warm_start:Shown": "learn.demonstrations:Shown",
    "learn.warm_start:bot_teacher": "learn.demonstrations:bot_teacher",
    "learn.warm_start:chat_teacher": "learn.demonstrations:chat_teacher",
    "lm.attention:VarlenPlan": "lm.varlen:VarlenPlan",
    "lm.attention:make_plan": "lm.varlen:make_plan",
    "runs.tracking:POSITION": "runs.logs:POSITION",
    "training.evaluator:Examiner": "training.evaluator:RoundEvaluator",
    "training.evaluator:RoundEvaluator.examine": "training.evaluator:RoundEvaluator.evaluate",
    "training.evaluator:RoundEvaluator.examine_in_passing": "training.evaluator:RoundEvaluator.evaluate_skipped",
    "training.orchestrator:log": "training.progress:log",
}
"""Each old path maps to the present one. Both are relative to `selfplay`."""

FORMER_OPTIONS: dict[str, dict[str, Any]] = {
    "recalltrace": {"trail": "warm"},
    "avalon": {"backers": False},
    "mutation": {"all_columns": False},
}
"""A stored run that lacks one of these options of its game was played so, although the default is another."""

_PREFIX = "selfplay."


def _old_names(module: str) -> dict[str, str]:
    start = f"{module.removeprefix(_PREFIX)}:"
    return {old.removeprefix(start): _PREFIX + new for old, new in ALIASES.items() if old.startswith(start)}


def _lookup(module: str, name: str) -> Any:
    if name not in (names := _old_names(module)):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve_name(names[name])


def _forwarding(method: Callable[..., Any]) -> Callable[..., Any]:
    """Call the method by its name, so that a subclass's override is the one that runs."""
    return wraps(method)(lambda self, *args, **kwargs: getattr(self, method.__name__)(*args, **kwargs))


def _add_old_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_lookup, module.__name__)
    for old, new in _old_names(module.__name__).items():
        if "." in old:
            owner = getattr(module, old.partition(".")[0])
            setattr(owner, old.partition(".")[2], _forwarding(getattr(owner, new.rpartition(".")[2])))


class _LoaderWithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        if name.removeprefix(_PREFIX) in ALIASES:
            return ModuleSpec(name, self)
        if _old_names(name) and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _LoaderWithOldNames(name, spec.origin)
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        # The same module object, so that patching either path patches both.
        sys.modules[module.__name__] = import_module(_PREFIX + ALIASES[module.__name__.removeprefix(_PREFIX)])


def install() -> None:
    """Make the old paths importable, without importing any of them."""
    sys.meta_path.insert(0, _Finder())
    for name, module in list(sys.modules.items()):
        if name.startswith(_PREFIX) and _old_names(name):
            _add_old_names(module)
