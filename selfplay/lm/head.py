"""The one place where logits become probabilities, so that sampling and training renormalise alike."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Allowed, TokenSet
from selfplay.lm.chat import ChatEncoder

BANNED = -1e9  # finite, so that probability times log-probability is zero and not NaN
ROWS_AT_ONCE = 128

Logits = Callable[[Sequence[int], torch.Tensor | None], torch.Tensor]
"""The logits of some rows, for some tokens or for all."""


class Position(NamedTuple):
    """A place where a token is chosen."""

    row: int
    allowed: Allowed
    temperature: float


def column_of(allowed: Allowed, token: int) -> int:
    return allowed.index(token) if isinstance(allowed, tuple) else token


def free_masks(chat: ChatEncoder, vocabulary: int, device: torch.device) -> dict[TokenSet, torch.Tensor]:
    speech = torch.zeros(vocabulary, device=device)
    speech[len(chat.tokenizer) :] = BANNED  # many heads have spare rows that no token stands for
    speech[[token for token in chat.control_ids if token < vocabulary]] = BANNED
    masks = {TokenSet.TEXT: speech.clone(), TokenSet.REASONING: speech.clone(), TokenSet.ANY: torch.zeros_like(speech)}
    masks[TokenSet.TEXT][[token for token in chat.stop_tokens if token < vocabulary]] = 0
    masks[TokenSet.REASONING][list(chat.think_close)] = 0
    return masks


def _mask(bits: bytes, like: torch.Tensor) -> torch.Tensor:
    allowed = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(like), bitorder="little")
    return (torch.from_numpy(allowed).to(like.device) == 0) * BANNED


def log_distributions(
    logits: Logits, positions: Sequence[Position], masks: Mapping[TokenSet, torch.Tensor]
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield indices into `positions` with their log-probabilities, whose columns are given by `column_of`."""
    kinds: dict[TokenSet | bytes | None, list[int]] = defaultdict(list)
    for index, position in enumerate(positions):
        kinds[None if isinstance(position.allowed, tuple) else position.allowed].append(index)
    device = masks[TokenSet.ANY].device
    for kind, members in kinds.items():
        for start in range(0, len(members), ROWS_AT_ONCE):
            indices = members[start : start + ROWS_AT_ONCE]
            rows, allowed, temperatures = zip(*(positions[index] for index in indices), strict=True)
            if kind is None:
                width = max(map(len, allowed))
                listed = np.array([ids + (-1,) * (width - len(ids)) for ids in allowed])
                arrays = *np.unique(listed.clip(min=0), return_inverse=True), listed < 0
                tokens, columns, padding = (torch.from_numpy(array).to(device) for array in arrays)
                values, mask = logits(rows, tokens).gather(1, columns.view(listed.shape)), padding * BANNED
            else:
                values, mask = (
                    logits(rows, None),
                    masks[kind] if isinstance(kind, TokenSet) else _mask(kind, masks[TokenSet.ANY]),
                )
            if any(temperature != 1 for temperature in temperatures):
                values = values.float() / torch.tensor(temperatures, device=device)[:, None]
            yield indices, (values.float() + mask).log_softmax(-1)
