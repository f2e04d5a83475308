"""The lines that tell how a run is going: each step's figures, the time left, and now and then a sample reply."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import fmean

from selfplay.core.episode import Episode
from selfplay.league.schedule import Phase
from selfplay.results.display import Display, duration
from selfplay.support.terminal import quoted
from selfplay.training.experiment import Experiment

SECONDS_BETWEEN_SAMPLES = 60
_PROMPT_CHARACTERS, _REPLY_CHARACTERS = 120, 300
_TIMED_STEPS = 20


class StepLines:
    """Reads only this rank's matches and clock, so it needs no other rank and changes no result."""

    def __init__(self, experiment: Experiment, display: Display) -> None:
        self._experiment, self._display = experiment, display
        self._step_seconds: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_TIMED_STEPS))
        self._evaluation_seconds: dict[str, float] = {}
        """How long the last evaluation took after each phase, and under "" that of a whole stage."""
        self._evaluation: tuple[str, float] | None = None
        self._sampled_at: dict[str, float] = {}

    def warm_start_step(self, name: str, step: int, limit: int, metrics: Mapping[str, float]) -> None:
        (seconds := self._step_seconds[f"warm start, {name}"]).append(metrics["seconds"])
        left = f"up to {duration(fmean(seconds) * (limit - step))} more"
        self._display.step_line(f"warm start, {name}: step {step}/{limit}, loss {metrics['loss']:.3f} ({left})")
        self._display.status(f"warm start, {name}: after step {step}")

    def step(
        self,
        round_number: int,
        phases: Sequence[Phase],
        index: int,
        step: int,
        episodes: Sequence[Episode],
        metrics: Mapping[str, Mapping[str, float]],
    ) -> None:
        phase, rounds = phases[index], self._experiment.config.rounds
        self._step_seconds[phase.name].append(next(iter(metrics.values()))["seconds"])
        place = f"round {round_number}/{rounds}, step {step}/{phase.steps}"
        if self._experiment.config.epochs:
            place += f", epoch {next(iter(metrics.values())).get('epoch', 0):.2f}"
        figures = "; ".join(f"{name} {_figures(values)}" for name, values in metrics.items())
        left = duration(self._seconds_left(round_number, phases, index, step))
        if self._display.step_line(f"{place}: {figures} ({left} left)"):
            for name in metrics:
                self._sample(name, episodes, step)
        self._display.status(f"training after {place}")

    def _seconds_left(self, round_number: int, phases: Sequence[Phase], index: int, step: int) -> float:
        """Add up the steps and evaluations to come. A phase that has not run yet counts at this one's pace."""
        experiment, current = self._experiment, self._step_seconds[phases[index].name]
        rounds, every = experiment.config.rounds, experiment.rounds_between_evaluations
        paces = [fmean(self._step_seconds[phase.name] or current) for phase in phases]
        by_phase = [pace * phase.steps for pace, phase in zip(paces, phases, strict=True)]
        later_steps = experiment.planned_steps() - experiment.planned_steps(rounds=round_number)
        later = later_steps * sum(by_phase) / sum(phase.steps for phase in phases)
        training = sum(by_phase[index:]) - step * paces[index] + later
        evaluations = rounds // every - (round_number - 1) // every + bool(rounds % every)
        after_phases = [self._expected(phase.name) or 0.0 for phase in phases if experiment.against == "initial"]
        done = sum(after_phases[:index]) if round_number % every == 0 else 0.0
        return training + evaluations * ((self._expected("") or 0.0) + sum(after_phases)) - done

    def _sample(self, name: str, episodes: Sequence[Episode], step: int) -> None:
        if self._experiment.policies[name].small_model:
            return
        if time.monotonic() - self._sampled_at.get(name, -float("inf")) < SECONDS_BETWEEN_SAMPLES:
            return
        turns = [(e, turn) for e in episodes if e.counts for turn in e.turns if e.players[turn.decision.seat] == name]
        if turns:
            self._sampled_at[name] = time.monotonic()
            episode, turn = turns[step % len(turns)]
            (decision, reply), (text, calls) = turn, turn.said
            asked = [message for message in decision.messages if message["role"] == "user"] or decision.messages
            prompt = "".join(message["content"] for message in asked[-1:])
            about = f"reward {episode.returns[decision.seat]:.3g}{', cut' if reply.cut else ''}"
            self._display.say(f"  asked: {quoted(prompt, _PROMPT_CHARACTERS)}")
            said = " ".join(filter(None, (text, *map(str, calls))))
            self._display.say(f"  {name} ({about}): {quoted(said, _REPLY_CHARACTERS)}")

    def begin_evaluation(self, stage: str, round_number: int, phase: str) -> None:
        is_due = round_number % self._experiment.rounds_between_evaluations == 0
        self._evaluation = (phase, time.monotonic()) if is_due else None
        what = f"round {round_number}" if stage == "round" else f"the {stage.replace('_', ' ')}"
        self._display.status(f"evaluating {f'the phase {phase}' if phase else what}", self._expected(phase))

    def end_evaluation(self) -> None:
        if self._evaluation:
            phase, began = self._evaluation
            self._evaluation_seconds[phase] = time.monotonic() - began
        self._evaluation = None
        self._display.status("training")

    def _expected(self, phase: str) -> float | None:
        return self._evaluation_seconds.get(phase, self._evaluation_seconds.get(""))


def _figures(metrics: Mapping[str, float]) -> str:
    if "reward" not in metrics:
        return "had no match that counts"
    reward = f"reward {metrics['reward']:.3f}"
    if "reply_tokens" not in metrics:
        return reward
    return f"{reward}, length {metrics['reply_tokens']:.1f}, cut {metrics['cut_share']:.0%}"
