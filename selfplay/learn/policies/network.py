"""A policy that is a small MLP, with an adapter's credit, loss and optimizer."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import OptimizerConfig
from selfplay.core.episode import Trace
from selfplay.core.game import Game
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.learner import Learnable, Learner
from selfplay.learn.objective import PolicyLoss
from selfplay.learn.optimizer import Moments, Optimizer
from selfplay.learn.policies.base import Policy
from selfplay.lm.lora.adapters import save_tensors
from selfplay.lm.scoring import Scores
from selfplay.players.network import Network, NetworkPlayer, forward
from selfplay.players.sources import NETWORK_FILE


class NetworkPolicy(Policy, Learnable):
    learner: Learner
    device = torch.device("cpu")

    def __init__(
        self, name: str, game: Game, algorithm: Algorithm, ranks: Ranks, seed: int, start: Path | None
    ) -> None:
        self._game, self._network, self.ranks = game, Network.of(game), ranks
        self.weights = self._reference = self._network.read(start) if start else self._network.new_weights(seed)
        self._optimizer = Optimizer(self.weights, ranks)
        self._moments: Moments = {}
        self.learner = Learner(name, algorithm, self, max_completion_length=1)

    def _player(self, name: str, weights: torch.Tensor, greedy: bool) -> NetworkPlayer:
        return NetworkPlayer(name, self._game, self._network.options, self._network.layers(weights), greedy)

    def evaluation_player(self, greedy: bool) -> NetworkPlayer:
        return self._player(self.learner.name, self.weights, greedy)

    def past_evaluation_player(self, name: str, folder: Path, greedy: bool) -> NetworkPlayer:
        return self._player(name, self._network.read(folder), greedy)

    def _scores(self, weights: torch.Tensor, traces: Sequence[Trace]) -> Scores:
        layers = self._network.layers(weights)
        features = torch.tensor([trace.prompt for trace in traces], dtype=torch.float32)
        features = features.view(-1, self._network.features)
        rows, logprobs = torch.arange(len(traces)), forward(layers, "policy", features).log_softmax(-1)
        sampled = logprobs[rows, [trace.reply[0] for trace in traces]]
        return Scores(rows, sampled, -(logprobs.exp() * logprobs).sum(-1), forward(layers, "value", features)[:, 0])

    def values(self, traces: Sequence[Trace]) -> list[float]:
        return self._scores(self.weights, traces).values.tolist()

    def reference_logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        return self._scores(self._reference, traces).logprobs[:, None].tolist()

    def move_reference(self) -> None:
        self._reference = self.weights

    def logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        return self._scores(self.weights, traces).logprobs[:, None].tolist()

    def update(self, loss: PolicyLoss, settings: OptimizerConfig) -> float:
        weights = self.weights.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(self._scores(weights, loss.batch.traces)), weights)
        norm, stepped, moments = self._optimizer.step(self.weights, gradient, self._moments, settings)
        if 0 < norm < math.inf:
            self.weights, self._moments = stepped, moments
        return norm

    def export(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_tensors(self._network.layers(self.weights), folder / NETWORK_FILE)

    def checkpoint(self) -> Callable[[Path], None]:
        return self._save

    def _save(self, folder: Path) -> None:
        self.export(folder)
        save_tensors({"reference": self._reference, **self._moments}, folder / "optimizer.safetensors")
        (folder / "learner.json").write_text(json.dumps(self.learner.to_json()))

    def load(self, folder: Path) -> None:
        self.weights = self._network.read(folder)
        self._moments = self._optimizer.shard(load_file(folder / "optimizer.safetensors"))
        self._reference = self._moments.pop("reference")
        self.learner.load(json.loads((folder / "learner.json").read_bytes()))
