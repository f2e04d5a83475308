"""Lists the operations that take most of a training step, and of one decode step."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from measure import Setup
from ours import model_of, trainer_of
from torch.profiler import profile, supported_activities
from workloads import WORKLOADS, Workload

from selfplay.cluster.process import tuned
from selfplay.league.schedule import Phase
from selfplay.lm.sampling.kv_cache import PrefixCache
from selfplay.support.errors import SelfplayError

_LINES, _CONTEXT_TOKENS = 25, 256


def _profiled(work: Callable[[int], object], setup: Setup) -> list[str]:
    """The profiler slows each call, so the time is taken from a run without it. The first run warms up."""
    work(0)
    started = setup.clock()
    work(1)
    seconds = setup.clock() - started
    with profile(activities=supported_activities()) as profiler:
        work(2)
        setup.clock()
    own_time = "self_cpu_time_total" if setup.device == "cpu" else "self_device_time_total"
    events = sorted(profiler.key_averages(), key=lambda event: -getattr(event, own_time))
    lines = [f"{getattr(e, own_time) / 1000:9.2f} ms {e.count:7} calls  {e.key:.100}" for e in events[:_LINES]]
    return [f"{1000 * seconds:9.2f} ms {sum(event.count for event in events):7} calls  in all", *lines]


def profile_step(workload: Workload, setup: Setup, overrides: Sequence[str] = ()) -> dict[str, Any]:
    with tuned(setup.threads):
        trainer = trainer_of(workload, setup, overrides)
        step = _profiled(lambda seed: trainer.step(Phase(tuple(trainer.policies), 1), seed), setup)
        model, rows = model_of(trainer), range(workload.groups * workload.group_size)
        cache, adapter = PrefixCache(model), model.lora.new_adapter(8, 16, seed=0)
        decode = _profiled(
            lambda n: cache.hidden(adapter, [(1,) * _CONTEXT_TOKENS + (row,) * n for row in rows]), setup
        )
    return {"path": model.summary, "step": step, "decode_step": decode}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workload", choices=[n for n, each in WORKLOADS.items() if not each.tools], default="dialogue"
    )
    Setup.add_arguments(parser)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    found = profile_step(WORKLOADS[arguments.workload], Setup.from_arguments(arguments), arguments.overrides)
    print(found["path"], "A step:", *found["step"], "A decode step:", *found["decode_step"], sep="\n")


if __name__ == "__main__":
    try:
        main()
    except SelfplayError as error:
        raise SystemExit(f"error: {error}") from None
