"""A small MLP policy over a game's features: its weights, their file, and its player."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from selfplay.core.decision import Decision
from selfplay.core.episode import Ids, Reply, SampledToken, Trace
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.seeds import uniform
from selfplay.players.sources import NETWORK_FILE
from selfplay.support.errors import SelfplayError

HIDDEN = (64, 64)


class Network(NamedTuple):
    """Two tanh MLPs, for the policy's logits and for the value. All their weights are one flat tensor."""

    features: int
    options: tuple[str, ...]

    @classmethod
    def of(cls, game: Game) -> "Network":
        first = game.start().decisions()[0]
        if (features := game.features(first)) is None or not isinstance(first.form, Choice):
            raise SelfplayError(f"a network cannot play {game.name}, which does not give its state as numbers")
        return cls(len(features), first.form.options)

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """A layer's last column is its bias."""
        return {
            f"{name}.{depth}": (after, before + 1)
            for name, outputs in (("policy", len(self.options)), ("value", 1))
            for depth, (before, after) in enumerate(pairwise((self.features, *HIDDEN, outputs)))
        }

    def layers(self, weights: torch.Tensor) -> dict[str, torch.Tensor]:
        parts = weights.split([rows * columns for rows, columns in self.shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def new_weights(self, seed: int) -> torch.Tensor:
        generator, layers = torch.Generator().manual_seed(seed), []
        gains = {f"policy.{len(HIDDEN)}": 0.01, f"value.{len(HIDDEN)}": 1.0}  # the first policy is nearly uniform
        for name, (rows, columns) in self.shapes.items():
            weight = torch.nn.init.orthogonal_(torch.empty(rows, columns - 1), gains.get(name, 2**0.5), generator)
            layers.append(torch.nn.functional.pad(weight, (0, 1)).flatten())
        return torch.cat(layers)

    def read(self, folder: Path) -> torch.Tensor:
        try:
            stored = load_file(folder / NETWORK_FILE)
        except (OSError, SafetensorError) as error:
            raise SelfplayError(f"cannot read {folder / NETWORK_FILE}: {error}") from None
        if {name: tuple(layer.shape) for name, layer in stored.items()} != self.shapes:
            raise SelfplayError(f"the network in {folder} was made for another game")
        return torch.cat([stored[name].flatten().float() for name in self.shapes])


def forward(layers: dict[str, torch.Tensor], name: str, features: torch.Tensor) -> torch.Tensor:
    for depth in range(len(HIDDEN) + 1):
        layer = layers[f"{name}.{depth}"]
        features = torch.addmm(layer[:, -1], features.tanh() if depth else features, layer[:, :-1].T)
    return features


@dataclass(frozen=True, eq=False)
class NetworkPlayer:
    """In its traces, the prompt is the features and the one token is the option's number."""

    name: str
    game: Game
    options: tuple[str, ...]
    layers: dict[str, torch.Tensor]
    greedy: bool = False

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        features, allowed = [self.game.features(decision) for decision in decisions], tuple(range(len(self.options)))
        logprobs = forward(self.layers, "policy", torch.tensor(features, dtype=torch.float32)).log_softmax(-1)
        uniforms = torch.tensor([[uniform(seed)] for seed in seeds])
        actions = logprobs.argmax(-1) if self.greedy else (logprobs.exp().cumsum(-1)[:, :-1] <= uniforms).sum(-1)
        replies = []
        for inputs, action, row in zip(features, actions.tolist(), logprobs.tolist(), strict=True):
            trace = Trace(cast(Ids, inputs), (action,), (SampledToken(0, allowed, row[action]),), 1.0)
            by_option = tuple([((name,), math.exp(logprob)) for name, logprob in zip(self.options, row, strict=True)])
            replies.append(Reply(self.options[action], trace, probabilities=by_option))
        return replies
