"""`sampler.overlap`: the vLLM servers sample a phase's next step while this one's update runs."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from selfplay.arena.arena import play
from selfplay.core.episode import Episode
from selfplay.league.schedule import Phase
from selfplay.learn.samples import Samples
from selfplay.support.errors import Outage
from selfplay.training.matchmaker import Lineups
from selfplay.training.rollouts import settled
from selfplay.training.step_metrics import CostMeter
from selfplay.training.trainer import StepMetrics, Trainer


class _Prefetched(NamedTuple):
    seed: int
    lineups: Lineups
    episodes: list[Episode]


class OverlappingTrainer(Trainer):
    """Overlaps only within `step`, so checkpoints and evaluations see no work in progress.

    Prefetched matches are in no checkpoint. A resumed run samples them again, on-policy.
    """

    _prefetched: _Prefetched | None = None
    _outage: Outage | None = None
    """An outage while prefetching. The next step raises it, since the current one has had its update."""

    def step(
        self, phase: Phase, seed: int, measure_kl: bool = False, next_seed: int | None = None
    ) -> tuple[list[Episode], StepMetrics]:
        if self._outage:
            raise self._outage
        meter = CostMeter(lambda: self.tokens_computed)
        prefetched, self._prefetched = self._prefetched, None
        if prefetched and prefetched.seed == seed:
            lineups, episodes, staleness = prefetched.lineups, prefetched.episodes, 1.0
        else:
            lineups = self.matchmaker.draw(phase, seed)
            episodes, staleness = play(lineups.matches, self.in_flight), 0.0
        rollouts = settled(self.experiment.game, episodes, self.ranks, self.experiment.length_penalties)
        meter.end_sampling()
        self.matchmaker.record(lineups, rollouts)  # before the next draw, which depends on it
        samples = self._credit(phase, rollouts, seed)
        if next_seed is None or not self.adapters:
            stats = self._update(samples, seed, measure_kl)
        else:
            stats = self._update_and_play(samples, seed, measure_kl, phase, next_seed)
        stats = {name: metrics | {"staleness": staleness} for name, metrics in stats.items()}
        return self._summarise(phase, rollouts, samples, stats, meter)

    def _update_and_play(
        self, samples: Mapping[str, Samples], seed: int, measure_kl: bool, phase: Phase, next_seed: int
    ) -> StepMetrics:
        """Update in a worker thread. Sampling stays on the main one, where a signal can interrupt a reward function."""
        import torch

        assert self.adapters is not None
        model, upcoming = self.adapters.model, self.matchmaker.draw(phase, next_seed)
        matches = list(upcoming.matches)  # which seats the weights from before the update

        def begin() -> None:
            if model.device.type == "cuda":  # each thread has its own current device
                torch.cuda.set_device(model.device)
            model.in_use.acquire()

        def update() -> StepMetrics:
            try:
                return self._update_learners(samples, seed, measure_kl)
            finally:
                model.in_use.release()

        with ThreadPoolExecutor(1) as worker:
            worker.submit(begin).result()  # so that on every rank, a `logprob` reward comes after the update
            updating = worker.submit(update)
            try:
                self._prefetched = _Prefetched(next_seed, upcoming, play(matches, self.in_flight))
            except Outage as outage:
                self._outage = outage
        stats = updating.result()
        self.release_caches()
        return stats
