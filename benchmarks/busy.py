"""Times default steps on a quiet machine, and the very same steps beside processes that keep a core busy."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import median

from selfplay.cluster.process import tuned
from selfplay.commands.compose.composition import compose_config
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer


@contextmanager
def busy(processes: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(processes):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def step_times(experiment: Experiment, steps: int, processes: int) -> dict[str, list[float]]:
    """The first step of each kind is left out, since it pays for fresh memory."""
    trainer, phase = Trainer(experiment), experiment.phases[0]
    kinds: dict[str, Callable[[int], object]] = {"step": lambda number: trainer.step(phase, number)}
    if experiment.config.warm_start.max_steps:
        kinds = {"warm-start step": lambda number: trainer.warm_start_step(phase.learners[0], number), **kinds}
    times: dict[str, list[float]] = {kind: [] for kind in kinds}
    with busy(processes):
        for kind, step in kinds.items():
            step(1)
            for number in range(2, steps + 2):
                started = time.perf_counter()
                step(number)
                times[kind].append(time.perf_counter() - started)
    return times


def _spread(times: Sequence[float]) -> str:
    return f"{median(times):.2f} s ({min(times):.2f}-{max(times):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", action="append", help="repeatable; default: avalon and kuhn")
    parser.add_argument("--busy", type=int, default=1, help="how many other processes")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    for game in arguments.game or ("avalon", "kuhn"):
        experiment = Experiment.read(compose_config("train", [f"env={game}", *arguments.overrides]))
        with tuned(experiment.config.threads):
            quiet, loaded = (step_times(experiment, arguments.steps, processes) for processes in (0, arguments.busy))
        for kind in quiet:
            ratio = sum(loaded[kind]) / sum(quiet[kind])
            print(f"{game}, {kind}: quiet {_spread(quiet[kind])}, busy {_spread(loaded[kind])}, {ratio:.2f} times")


if __name__ == "__main__":
    main()
