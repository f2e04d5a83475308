"""Turns logits into masked log-probabilities, in the same way for sampling and for training."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Allowed, TokenSet
from selfplay.lm.chat import ChatEncoder

BANNED = -1e9  # finite, so that probability times log-probability is zero and not NaN
ROWS_AT_ONCE = 128

Logits = Callable[[Sequence[int], torch.Tensor | None], torch.Tensor]
"""Computes the logits of the given rows, for the given token ids or for the whole vocabulary, as a new tensor."""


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


def masked_logits(
    logits: Logits, positions: Sequence[Position], masks: Mapping[TokenSet, torch.Tensor]
) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield indices into `positions` with their masked and tempered logits. `column_of` gives a token's column."""
    kinds: dict[TokenSet | type, list[int]] = defaultdict(list)
    for index, position in enumerate(positions):  # all bitmasks share one product
        kinds[position.allowed if isinstance(position.allowed, TokenSet) else type(position.allowed)].append(index)
    device = masks[TokenSet.ANY].device
    for kind, members in kinds.items():
        for start in range(0, len(members), ROWS_AT_ONCE):
            indices = members[start : start + ROWS_AT_ONCE]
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
            yield indices, values.float().add_(mask)


class ChosenLogprobs(torch.autograd.Function):
    """Computes `logits.log_softmax(-1)[rows, columns]`, with a backward pass that allocates no logits."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        logprobs = logits.log_softmax(-1)
        ctx.save_for_backward(logprobs, rows, columns)
        return logprobs[rows, columns]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        logprobs, rows, columns = ctx.saved_tensors
        by_row = grad.new_zeros(len(logprobs)).index_put_((rows,), grad, accumulate=True)
        return logprobs.exp_().mul_(-by_row[:, None]).index_put_((rows, columns), grad, accumulate=True), None, None
