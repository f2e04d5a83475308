"""A model's stock cache as a value, from which rows can be picked, joined and continued."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

from selfplay.core.episode import Ids
from selfplay.lm.model import LanguageModel

_KEYS_VALUES = ("keys", "values")
_NAMED_STATES = ("conv_states", "recurrent_states", "compressed_states", "compression_tails")


class _Cache(DynamicCache):
    def update_recurrent_state(self, recurrent_states: Any, layer_idx: int, state_idx: int = 0, **options: Any) -> Any:
        """The stock cache overwrites the old state, which the backward pass still needs."""
        states = self.layers[layer_idx].recurrent_states
        if torch.is_grad_enabled() and states[state_idx] is not None:
            states[state_idx] = torch.empty_like(states[state_idx])
        return super().update_recurrent_state(recurrent_states, layer_idx, state_idx, **options)


@dataclass(frozen=True, eq=False)
class States:
    """What the model keeps after each of some contexts. Keys and values are padded on the left."""

    contexts: Sequence[Ids]
    cache: Any

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors())

    def _tensors(self) -> Iterator[torch.Tensor]:
        for layer in self.cache.layers:
            held = [getattr(layer, name, None) for name in _KEYS_VALUES]
            held += [state for name in _NAMED_STATES for state in getattr(layer, name, {}).values()]
            yield from (tensor for tensor in held if tensor is not None)


Place = tuple[States, int]
"""One row of some states."""


def joined(places: Sequence[Place]) -> States:
    """A copy of those rows, as one batch."""
    contexts = [states.contexts[row] for states, row in places]
    width = max(map(len, contexts))
    runs: list[tuple[States, list[int]]] = []
    for states, row in places:
        if not runs or runs[-1][0] is not states:
            runs.append((states, []))
        runs[-1][1].append(row)
    device = next(places[0][0]._tensors()).device
    indices = [torch.tensor(rows, device=device) for _, rows in runs]

    def rows_of(tensors: list[Any], padded_on_left: bool) -> torch.Tensor | None:
        if tensors[0] is None:
            return None
        if padded_on_left:
            tensors = [tensor[..., -width:, :] for tensor in tensors]
        parts = [tensor.index_select(0, index) for tensor, index in zip(tensors, indices, strict=True)]
        if len({part.shape[1:] for part in parts}) > 1:
            lacking = [max(other.shape[-2] for other in parts) - part.shape[-2] for part in parts]
            parts = [
                pad(part, (0, 0, n, 0) if padded_on_left else (0, 0, 0, n))
                for part, n in zip(parts, lacking, strict=True)
            ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    cache = copy(places[0][0].cache)
    cache.layers = []
    for sources in zip(*(states.cache.layers for states, _ in runs), strict=True):
        cache.layers.append(layer := copy(sources[0]))
        for name, value in vars(sources[0]).items():
            if name in _KEYS_VALUES:
                value = rows_of([getattr(source, name) for source in sources], padded_on_left=True)
            elif name in _NAMED_STATES:
                value = {key: rows_of([getattr(source, name)[key] for source in sources], False) for key in value}
            elif name.startswith("cumulative_length"):
                value = value * 0 + width  # a number or a tensor
            setattr(layer, name, copy(value) if isinstance(value, dict) else value)
    return States(contexts, cache)


def continued(model: LanguageModel, places: Sequence[Place], contexts: Sequence[Ids]) -> tuple[torch.Tensor, States]:
    """Run each context on from its place, or with no places from its start, and return the new tokens' hidden states.

    Shorter ones are padded on the right, so the states that come back hold only if all gain as many tokens.
    """
    done = [len(states.contexts[row]) for states, row in places] or [0] * len(contexts)
    cache = joined(places).cache if places else _Cache(config=model.network.config)
    # A single token takes a model's decoding step, which works in place and has no backward pass.
    ids = padded(
        [context[start:] for context, start in zip(contexts, done, strict=True)],
        model.device,
        1 + torch.is_grad_enabled(),
    )
    starts, ends = torch.tensor([done, list(map(len, contexts))], device=model.device)[..., None]
    places_ahead = torch.arange(-max(done), ids.shape[1], device=model.device)
    inputs = {"position_ids": (starts + places_ahead[max(done) :]).minimum(ends - 1)}
    if min(done) < max(done) and any(getattr(layer, "keys", None) is not None for layer in cache.layers):
        inputs["attention_mask"] = (starts + places_ahead >= 0).long()
    return model.row_pass(ids, cache, **inputs), States(contexts, cache)


def padded(rows: Sequence[Ids], device: torch.device, at_least: int = 1) -> torch.Tensor:
    """Padding on the right needs no mask, since no token reads what follows it."""
    width = max(at_least, *map(len, rows))
    return torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=device)
