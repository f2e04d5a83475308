"""Turns logits into masked log-probabilities, in the same way for sampling and for training."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Allowed, TokenSet
from selfplay.lm.chat import ChatEncoder

BANNED = -1e9  # finite, so that probability times log-probability is zero and not NaN
_CPU_ROWS, _GPU_ROWS = 64, 128  # at once, each with several copies of a whole vocabulary's logits

Logits = Callable[[Sequence[int], torch.Tensor | None], torch.Tensor]
"""Computes the logits of the given rows, for the given token ids or for the whole vocabulary."""


class Position(NamedTuple):
    """A row of logits at which a token is sampled."""

    row: int
    allowed: Allowed
    temperature: float


def column_of(allowed: Allowed, token: int) -> int:
    return allowed.index(token) if isinstance(allowed, tuple) else token


def vocabulary_masks(chat: ChatEncoder, vocab_size: int, device: torch.device) -> dict[TokenSet, torch.Tensor]:
    text = torch.zeros(vocab_size, device=device)
    text[len(chat.tokenizer) :] = BANNED  # many heads have spare rows that no token stands for
    text[[token for token in chat.control_ids - chat.tag_ids if token < vocab_size]] = BANNED
    masks = {TokenSet.TEXT: text.clone(), TokenSet.REASONING: text.clone(), TokenSet.ANY: torch.zeros_like(text)}
    masks[TokenSet.TEXT][[token for token in chat.stop_tokens if token < vocab_size]] = 0
    masks[TokenSet.REASONING][list(chat.think_close)] = 0
    return masks


def _unpack_masks(masks: Sequence[bytes], like: torch.Tensor) -> torch.Tensor:
    """Return a row for each bitmask, or a single row if all are the same."""
    rows = masks[:1] if len(set(masks)) == 1 else masks
    allowed = [np.unpackbits(np.frombuffer(bits, np.uint8), count=len(like), bitorder="little") for bits in rows]
    return (torch.from_numpy(np.stack(allowed)).to(like.device) == 0) * BANNED


def masked_logprobs(
    logits: Logits, positions: Sequence[Position], masks: Mapping[TokenSet, torch.Tensor]
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield indices into `positions` with their log-probabilities. `column_of` gives a token's column."""
    kinds: dict[TokenSet | type, list[int]] = defaultdict(list)
    for index, position in enumerate(positions):  # all bitmasks share one product
        kinds[position.allowed if isinstance(position.allowed, TokenSet) else type(position.allowed)].append(index)
    device = masks[TokenSet.ANY].device
    at_once = _CPU_ROWS if device.type == "cpu" else _GPU_ROWS
    for kind, members in kinds.items():
        for start in range(0, len(members), at_once):
            indices = members[start : start + at_once]
            rows, allowed, temperatures = zip(*(positions[index] for index in indices), strict=True)
            if kind is tuple:
                width = max(map(len, allowed))
                listed = np.array([ids + (-1,) * (width - len(ids)) for ids in allowed])
                arrays = *np.unique(listed.clip(min=0), return_inverse=True), listed < 0
                tokens, columns, padding = (torch.from_numpy(array).to(device) for array in arrays)
                values, mask = logits(rows, tokens).gather(1, columns.view(listed.shape)), padding * BANNED
            else:
                values = logits(rows, None)
                mask = masks[kind] if isinstance(kind, TokenSet) else _unpack_masks(allowed, masks[TokenSet.ANY])
            if any(temperature != 1 for temperature in temperatures):
                values = values.float() / torch.tensor(temperatures, device=device)[:, None]
            yield indices, (values.float() + mask).log_softmax(-1)
