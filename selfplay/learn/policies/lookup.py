"""A policy that is a table of logits by prompt, with an adapter's credit and loss. Each row has its own Adam."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import OptimizerConfig
from selfplay.core.episode import Trace
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.learner import Learnable, Learner
from selfplay.learn.objective import PolicyLoss
from selfplay.learn.policies.base import Policy
from selfplay.lm.scoring import Scores
from selfplay.players.lookup import LOOKUP_FILE, LogitTable, LookupPlayer, read_table, table_logprobs

RATE_SCALE = 300
"""An adapter's step moves a logit by about this many learning rates, so one setting serves both."""
_MASKED_LOGIT = -1e4


class LookupPolicy(Policy, Learnable):
    learner: Learner
    device = torch.device("cpu")

    def __init__(self, name: str, algorithm: Algorithm, ranks: Ranks, start: Path | None) -> None:
        self.ranks = ranks
        self.rows = self._reference = read_table(start) if start else {}
        self._moments: dict[int, tuple[int, list[float], list[float]]] = {}
        self.learner = Learner(name, algorithm, self, max_completion_length=1)
        self.learner.student = lambda: self.evaluation_player(greedy=False)

    def evaluation_player(self, greedy: bool) -> LookupPlayer:
        return LookupPlayer(self.learner.name, self.rows, greedy)

    def past_evaluation_player(self, name: str, folder: Path, greedy: bool) -> LookupPlayer:
        return LookupPlayer(name, read_table(folder), greedy)

    def values(self, traces: Sequence[Trace]) -> list[float]:
        return [0.0] * len(traces)

    def reference_logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        return _logprobs(self._reference, traces)

    def move_reference(self) -> None:
        self._reference = self.rows

    def logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        return _logprobs(self.rows, traces)

    def update(self, loss: PolicyLoss, settings: OptimizerConfig) -> float:
        gradients: dict[int, np.ndarray] = {}
        for part in self.ranks.gather(self._gradients(loss)):
            for key, gradient in part.items():
                gradients[key] = gradients.get(key, 0) + np.array(gradient)
        norm = math.sqrt(sum(float(gradient @ gradient) for gradient in gradients.values()))
        if 0 < norm < math.inf:
            scale = min(1.0, settings.max_grad_norm / norm)
            moved = {key: self._adam_step(key, grad * scale, settings) for key, grad in gradients.items() if grad.any()}
            self.rows = self.rows | moved  # a new table, since players and the reference keep the old one
        return norm

    def _gradients(self, loss: PolicyLoss) -> dict[int, list[float]]:
        if not (traces := loss.batch.traces):
            return {}
        indices = {prompt: index for index, prompt in enumerate(dict.fromkeys(trace.prompt for trace in traces))}
        width = max(size for _, size in indices)
        padded = [table_logprobs(self.rows, prompt) + [_MASKED_LOGIT] * (width - prompt[1]) for prompt in indices]
        logits = torch.tensor(padded, requires_grad=True)
        logprobs = logits.log_softmax(-1)[[indices[trace.prompt] for trace in traces]]
        tokens = torch.arange(len(traces))
        sampled, entropy = logprobs[tokens, [trace.reply[0] for trace in traces]], -(logprobs.exp() * logprobs).sum(-1)
        (gradient,) = torch.autograd.grad(loss(Scores(tokens, sampled, entropy, torch.zeros(len(traces)))), logits)
        return {key: row[:size] for (key, size), row in zip(indices, gradient.tolist(), strict=True)}

    def _adam_step(self, key: int, gradient: np.ndarray, settings: OptimizerConfig) -> list[float]:
        zeros, (beta1, beta2) = [0.0] * len(gradient), settings.betas
        steps, exp_avg, exp_avg_sq = self._moments.get(key, (0, zeros, zeros))
        mean = beta1 * np.array(exp_avg) + (1 - beta1) * gradient
        square = beta2 * np.array(exp_avg_sq) + (1 - beta2) * gradient**2
        steps += 1
        self._moments[key] = steps, mean.tolist(), square.tolist()
        step = mean / (1 - beta1**steps) / (np.sqrt(square / (1 - beta2**steps)) + settings.eps)
        return (np.array(self.rows.get(key, zeros)) - RATE_SCALE * settings.learning_rate * step).tolist()

    def export(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOOKUP_FILE).write_text(json.dumps(self.rows))

    def checkpoint(self) -> Callable[[Path], None]:
        return self._save

    def _save(self, folder: Path) -> None:
        self.export(folder)
        state = self.learner.to_json() | {"reference": self._reference, "adam": self._moments}
        (folder / "learner.json").write_text(json.dumps(state))

    def load(self, folder: Path) -> None:
        self.rows, state = read_table(folder), json.loads((folder / "learner.json").read_bytes())
        self._reference = {int(key): row for key, row in state["reference"].items()}
        self._moments = {int(key): moments for key, moments in state["adam"].items()}
        self.learner.load(state)


def _logprobs(rows: LogitTable, traces: Sequence[Trace]) -> list[list[float]]:
    return [[table_logprobs(rows, trace.prompt)[trace.reply[0]]] for trace in traces]
