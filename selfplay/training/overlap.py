"""Under `sampler.overlap`, the servers play a phase's next step while this one's update runs."""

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


class _Ahead(NamedTuple):
    seed: int
    lineups: Lineups
    episodes: list[Episode]


class OverlappingTrainer(Trainer):
    """Nothing runs on between steps, so checkpoints and evaluations need no care.

    Matches that were played ahead are in no checkpoint. A run that is continued plays them again, with no lag.
    """

    _ahead: _Ahead | None = None
    _outage: Outage | None = None
    """This met the matches that were played ahead. It belongs to their step, since the one before has its update."""

    def step(
        self, phase: Phase, seed: int, measure_kl: bool = False, next_seed: int | None = None
    ) -> tuple[list[Episode], StepMetrics]:
        if self._outage:
            raise self._outage
        meter = CostMeter(lambda: self.tokens_computed)
        ahead, self._ahead = self._ahead if self._ahead and self._ahead.seed == seed else None, None
        lineups = ahead.lineups if ahead else self.matchmaker.draw(phase, seed)
        episodes = ahead.episodes if ahead else play(lineups.matches, self.in_flight)
        rollouts = settled(self.experiment.game, episodes, self.ranks)
        meter.end_sampling()
        self.matchmaker.record(lineups, rollouts)  # before the next draw, which depends on it
        samples = self._credit(phase, rollouts, seed)
        if next_seed is None or not self.adapters:
            stats = self._update(samples, seed, measure_kl)
        else:
            stats = self._update_and_play(samples, seed, measure_kl, phase, next_seed)
        stats = {name: figures | {"staleness": float(bool(ahead))} for name, figures in stats.items()}
        return self._summarise(phase, rollouts, samples, stats, meter)

    def _update_and_play(
        self, samples: Mapping[str, Samples], seed: int, measure_kl: bool, phase: Phase, next_seed: int
    ) -> StepMetrics:
        """The matches stay on the main thread, where a reward function can be interrupted by a signal."""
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
                self._ahead = _Ahead(next_seed, upcoming, play(matches, self.in_flight))
            except Outage as outage:
                self._outage = outage
        stats = updating.result()
        self.release_caches()
        return stats
