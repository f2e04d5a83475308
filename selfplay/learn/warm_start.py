"""Supervised fine-tuning on a bot's play or a user's chats, until validation stops improving."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import WarmStartConfig
from selfplay.core.episode import Ids, Player, Trace
from selfplay.core.forms import Form
from selfplay.core.schemas import compact
from selfplay.core.seeds import derive
from selfplay.core.tools import Tools
from selfplay.learn.demonstrations import Example, Teacher, by_example, by_trace, demonstrations, no_teacher, smoothed
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.review import key_of, merge_probabilities, sample_for_review
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.grammar import Grammar
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.scoring import Scores, TokenBatch
from selfplay.support.errors import SelfplayError

RATE_DECAY = 0.5
_ANY_OBJECT = {"type": "object", "additionalProperties": True}


def validate(examples: Counter[Example], player: ModelPlayer, ranks: Ranks, smoothing: float) -> dict[str, float]:
    """Return the validation loss, and how often greedy decoding repeats the teacher where it has a choice."""
    weights = dict(ranks.shard(list(by_example(smoothed(examples, smoothing, player.chat)).items())))
    scores = player.sampler.score(player.adapter, [example.trace for example in weights])
    forms = {form: _enforceable(form, player) for form, _ in weights}
    requests = [Request(trace.prompt + trace.reply[: trace.answer_start], forms[form], 0) for form, trace in weights]
    settings = player.settings.model_copy(update={"reasoning_tokens": 0})
    greedy = player.sampler.sample(player.adapter, requests, settings, greedy=True)
    sums: dict[str, float] = defaultdict(float)
    for (example, weight), logprobs, played in zip(weights.items(), scores, greedy, strict=True):
        sums["loss"] -= weight * sum(logprobs)
        if played.sampled:
            sums["decisions"] += examples[example]
            if played.reply == example.trace.reply[example.trace.answer_start :]:
                sums["agreed"] += examples[example]
    totals = ranks.all_reduce(sums)
    return {"validation_loss": totals["loss"], "agreement": totals["agreed"] / max(totals["decisions"], 1)}


def _enforceable(form: Form, player: ModelPlayer) -> Form:
    """Many chats list parameters in a notation of their own, and not as JSON Schema. Any arguments then do."""
    if isinstance(form, Tools):
        try:
            Grammar(player.chat, form, player.settings)
        except SelfplayError:
            return replace(
                form,
                text=compact([{"function": {"name": name, "parameters": _ANY_OBJECT}} for name in form.parameters]),
            )
    return form


def teacher_entropy(examples: Mapping[Example, float]) -> float:
    """Return the teacher's entropy on these examples, below which no policy's loss can fall."""
    weights, totals = by_trace(examples), defaultdict[Ids, float](float)
    for trace, weight in weights.items():
        totals[trace.prompt] += weight
    return -sum(weight * math.log(weight / totals[trace.prompt]) for trace, weight in weights.items())


def _supervised_step(
    weights: Mapping[Trace, float], trainable: Trainable, engine: Engine, settings: WarmStartConfig
) -> tuple[float, list[float]]:
    """Take one step, and return the loss and each reply's log-probability before it."""
    engine.model.check_all_fit((trace.prompt, len(trace.reply)) for trace in weights)
    shard = engine.ranks.shard(list(weights))
    batch, device = TokenBatch(shard), engine.model.device
    token_weights = torch.tensor([weights[trace] for trace in shard], device=device)[batch.trace_of_token]
    logprobs = torch.zeros(len(token_weights), device=device)

    def loss(scores: Scores) -> torch.Tensor:
        logprobs[scores.tokens] = scores.logprobs.detach()
        return -(token_weights[scores.tokens] * scores.logprobs).sum()

    engine.update(trainable, batch, loss, settings)
    sums = np.bincount(batch.trace_of_token, logprobs.tolist(), len(shard))
    totals = [total for part in engine.ranks.gather(sums.tolist()) for total in part]  # shards are contiguous
    return -sum(weight * total for weight, total in zip(weights.values(), totals, strict=True)), totals


@dataclass(frozen=True)
class Plateau:
    """Each check that improves neither agreement nor loss halves the rate; `patience` in a row end the warm start."""

    agreement: float = 0.0
    loss: float | None = None
    stalls: int = 0
    stalls_in_a_row: int = 0

    def after(self, check: dict[str, float], settings: WarmStartConfig) -> "Plateau":
        agreement, loss = check["agreement"], check["validation_loss"]
        if self.loss is None:
            return Plateau(agreement, loss)
        best = replace(self, agreement=max(agreement, self.agreement), loss=min(loss, self.loss))
        if max(agreement - self.agreement, self.loss - loss) > settings.tolerance:
            return replace(best, stalls_in_a_row=0)
        return replace(best, stalls=self.stalls + 1, stalls_in_a_row=self.stalls_in_a_row + 1)


class WarmStart:
    """Runs the supervised steps of one policy."""

    def __init__(
        self, teacher: Teacher, settings: WarmStartConfig, seed: int, trainable: Trainable, engine: Engine
    ) -> None:
        self.settings, self.plateau = settings, Plateau()
        self.known: dict[str, float] = {}
        """The policy's last probability of each completion, kept only if `review` is below 1."""
        self._teacher, self._seed, self._trainable, self._engine = teacher, seed, trainable, engine
        self._validation: Counter[Example] | None = None

    @property
    def levelled_off(self) -> bool:
        return self._teacher is no_teacher or self.plateau.stalls_in_a_row >= self.settings.patience

    def step(self, number: int, player: Player) -> dict[str, float]:
        """Take step `number`, counted from 1."""
        assert isinstance(player, ModelPlayer)
        settings, trainable, engine = self.settings, self._trainable, self._engine
        rate = settings.learning_rate * RATE_DECAY**self.plateau.stalls
        examples = demonstrations(self._teacher("train", derive(self._seed, number), settings.matches), player)
        fitting = self._within_context(examples, 0)
        all_weights = by_trace(smoothed(fitting, settings.smoothing, player.chat))
        weights = sample_for_review(all_weights, self.known, settings.review, derive(self._seed, number, "review"))
        decayed = settings.model_copy(update={"learning_rate": rate})
        loss, logprobs = _supervised_step(weights, trainable, engine, decayed)
        if settings.review < 1:
            self.known = merge_probabilities(
                self.known, dict(zip(map(key_of, weights), map(math.exp, logprobs), strict=True))
            )
        metrics = {"loss": loss, "learning_rate": rate}
        if left_out := examples.total() - fitting.total():
            metrics["truncated"] = left_out
        if number % settings.check_every == 0 or number == settings.max_steps:
            if self._validation is None:
                held_out = demonstrations(self._teacher("validation", self._seed, settings.check_matches), player)
                self._validation = self._within_context(held_out, player.settings.max_tokens + 1)
            updated = replace(player, adapter=trainable.adapter)
            metrics |= validate(self._validation, updated, engine.ranks, settings.smoothing)
            self.plateau = self.plateau.after(metrics, settings)
            if settings.target_kl:
                entropy = teacher_entropy(smoothed(self._validation, settings.smoothing, player.chat))
                metrics["teacher_kl"] = metrics["validation_loss"] - entropy
                if metrics["teacher_kl"] <= settings.target_kl:
                    self.plateau = replace(self.plateau, stalls_in_a_row=settings.patience)
        return metrics

    def _within_context(self, examples: Counter[Example], reply_tokens: int) -> Counter[Example]:
        """Drop the examples that overflow the context with a reply of `reply_tokens`. Raise if most do."""
        overflow = self._engine.model.overflow
        problems = {e: overflow(e.trace.prompt, max(reply_tokens, len(e.trace.reply))) for e in examples}
        fitting = Counter({example: count for example, count in examples.items() if not problems[example]})
        if fitting.total() < examples.total() / 2:
            problem = next(filter(None, problems.values()))
            raise SelfplayError(f"most of the warm start's examples are too long. In one, {problem}")
        return fitting
