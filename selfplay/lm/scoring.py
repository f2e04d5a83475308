"""Computes the log-probabilities of sampled tokens, with gradients, one chunk of the batch at a time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Ids, Trace
from selfplay.lm.attention.plans import KeysValues
from selfplay.lm.batched.rows import RowSchedule, batches, branching_chunks, longest_rows, run_uncached
from selfplay.lm.head import ChosenLogprobs, Logits, Position, column_of, masked_logits
from selfplay.lm.kernels.activations import NO_REUSE
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.lm.sampling.kv_cache import PrefixCache
from selfplay.lm.tree import PrefixTree, segments_of


class _Label(NamedTuple):
    """A sampled token. `position.row` is the index in `row` of the token before it."""

    row: Ids
    position: Position
    column: int


class TokenBatch:
    """The sampled tokens of `traces`, in order. Identical traces are scored once."""

    def __init__(self, traces: Sequence[Trace], with_entropy: bool = False) -> None:
        self.traces, self.with_entropy = traces, with_entropy
        self.labels: list[_Label] = []
        self.rows: dict[Ids, list[int]] = defaultdict(list)
        """The indices of each row's labels, grouped because hashing a row costs its length."""
        first_label: dict[Trace, int] = dict.fromkeys(traces, 0)
        logprobs: list[float] = []
        for trace in first_label:
            first_label[trace] = len(self.labels)
            # The input ends just before the last sampled token.
            row = trace.prompt + trace.reply[: trace.sampled[-1].offset] if trace.sampled else ()
            if trace.sampled:
                self.rows[row] += range(len(self.labels), len(self.labels) + len(trace.sampled))
            for offset, allowed, logprob in trace.sampled:
                position = Position(len(trace.prompt) + offset - 1, allowed, trace.temperature)
                self.labels.append(_Label(row, position, column_of(allowed, trace.reply[offset])))
                logprobs.append(logprob)
        counts = np.array([len(trace.sampled) for trace in traces], dtype=np.int64)
        starts = np.array([first_label[trace] for trace in traces], dtype=np.int64)
        self.trace_of_token = np.repeat(np.arange(len(traces)), counts)
        self.label_of_token = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        self.sampled_logprobs = np.array(logprobs, dtype=np.float32)[self.label_of_token]


class Scores(NamedTuple):
    tokens: torch.Tensor
    """Indices into the batch's tokens."""
    logprobs: torch.Tensor
    entropy: torch.Tensor
    """Zero unless the batch asks for it."""
    values: torch.Tensor
    """The value head's estimate before each token; zero without one."""


Chunk = Callable[[], tuple[Scores, torch.Tensor | float]]
"""A forward pass. It returns scores, and a term to add to their loss that carries later chunks' gradients."""


def chunks_of(
    model: LanguageModel, batch: TokenBatch, kv_cache: PrefixCache | None = None, value_head: torch.Tensor | None = None
) -> Iterator[Chunk]:
    """Split the batch into forward passes under the active adapter. Run each backward pass before the next."""
    score = partial(_score, model, batch, value_head)
    if model.kernel:
        return _tree_chunks(model, batch, kv_cache, score)
    if model.cache_support:
        return _row_chunks(model, batch, score, model.cache_support.gradients)
    return _plain_chunks(model, batch, score)


@torch.no_grad()
def logprobs_of(
    model: LanguageModel, adapter: Adapter, traces: Sequence[Trace], kv_cache: PrefixCache | None = None
) -> list[list[float]]:
    """Return the log-probability of each sampled token of each trace, computed as in training."""
    if not traces:
        return []
    batch = TokenBatch(traces)
    logprobs = torch.zeros(len(batch.label_of_token), device=model.device)
    model.lora.activate(adapter)
    for chunk in chunks_of(model, batch, kv_cache):
        scores, _ = chunk()
        logprobs[scores.tokens] = scores.logprobs
    return [part.tolist() for part in logprobs.cpu().split([len(trace.sampled) for trace in traces])]


def _row_chunks(
    model: LanguageModel, batch: TokenBatch, score: Callable[..., Scores], branching: bool
) -> Iterator[Chunk]:
    def forward(rows: list[Ids]) -> tuple[Scores, float]:
        labels = [index for row in rows for index in by_row[row]]
        positions = [[batch.labels[index].position.row for index in by_row[row]] for row in rows]
        if branching:
            hidden, _ = RowSchedule(model, rows, known=None).run(len(rows), positions)
        else:
            hidden = run_uncached(model, rows, positions)
        return score(hidden, model.logits_from(hidden), labels, range(len(labels))), 0.0

    rows = longest_rows(batch.rows)
    by_row: dict[Ids, list[int]] = defaultdict(list)
    for row, labels in batch.rows.items():
        by_row[rows[bisect_left(rows, row)]] += labels
    return (partial(forward, chunk) for chunk in (branching_chunks if branching else batches)(rows, model.chunk_tokens))


def _plain_chunks(model: LanguageModel, batch: TokenBatch, score: Callable[..., Scores]) -> Iterator[Chunk]:
    def forward(row: Ids, labels: list[int]) -> tuple[Scores, float]:
        hidden, logits = model.plain_pass(row, [batch.labels[index].position.row for index in labels])
        return score(hidden, logits, labels, range(len(labels))), 0.0

    return (partial(forward, row, labels) for row, labels in batch.rows.items())


def _tree_chunks(
    model: LanguageModel, batch: TokenBatch, kv_cache: PrefixCache | None, score: Callable[..., Scores]
) -> Iterator[Chunk]:
    """Yield chunks last to first, so that each already has its descendants' gradients."""
    tree, nodes = PrefixTree(list(batch.rows)), np.zeros(len(batch.labels), dtype=np.int64)
    for row, indices in batch.rows.items():
        nodes[indices] = tree.paths[row][[batch.labels[index].position.row for index in indices]]
    path = _AncestorPath(model, tree, kv_cache)

    def forward(chunk: range, on_path: list[int], grads: dict[int, KeysValues]) -> tuple[Scores, torch.Tensor | float]:
        hidden, computed = path.run(chunk)
        labels = np.flatnonzero((chunk.start <= nodes) & (nodes < chunk.stop))
        scores = score(hidden, model.logits_from(hidden), labels.tolist(), nodes[labels] - chunk.start)
        pairs = (pair for layer in grads for pair in zip(computed[layer], grads[layer], strict=True))
        # The empty sum takes the backward pass through every layer, as ZeRO-3 needs, even if nothing is scored here.
        return scores, sum(((tensor[on_path] * grad).sum() for tensor, grad in pairs), hidden[:0].sum())

    for chunk in reversed(tree.chunks(model.chunk_tokens, path.all_cached)):
        yield partial(forward, chunk, *path.move_above(chunk))


class _AncestorPath:
    """Keys and values of the one path above the current chunk, as leaves that collect gradients.

    In depth-first order a chunk has no other ancestors outside itself, so memory does not grow with the batch.
    Merely detaching them would give the right log-probabilities and a wrong gradient.
    """

    def __init__(self, model: LanguageModel, tree: PrefixTree, kv_cache: PrefixCache | None) -> None:
        self._cache = kv_cache
        self._slots = np.full(len(tree), -1)
        if kv_cache:
            for row, path in tree.paths.items():
                slots = kv_cache.slots(model.lora.active, row)
                self._slots[path[: len(slots)]] = slots
        self.all_cached = bool((self._slots >= 0).all())
        self._model = model
        self._tree = tree
        self._nodes: list[int] = []
        self._leaves: dict[int, KeysValues] = {}

    def move_above(self, chunk: range) -> tuple[list[int], dict[int, KeysValues]]:
        """Return the rows of `chunk` that were on the path, with the gradients that they have collected."""
        kept = sum(node < chunk.start for node in self._nodes)
        on_path = [node - chunk.start for node in self._nodes[kept:]]
        grads = {layer: (_grad(keys), _grad(values)) for layer, (keys, values) in self._leaves.items()}
        self._leaves = {layer: (k.detach()[:kept], v.detach()[:kept]) for layer, (k, v) in self._leaves.items()}
        self._nodes = self._tree.ancestors(chunk.start)
        self._extend(kept)
        for layer, leaves in self._leaves.items():
            for index, leaf in enumerate(leaves):
                leaf.requires_grad_().grad = torch.zeros_like(leaf)
                if kept:
                    _grad(leaf)[:kept] = grads[layer][index][:kept]
        return on_path, {layer: (keys[kept:], values[kept:]) for layer, (keys, values) in grads.items() if on_path}

    @torch.no_grad()
    def _extend(self, known: int) -> None:
        """Get the keys and values of the rest of the path from the sampler's cache, or else compute them."""
        while known < len(self._nodes):
            slots = self._slots[self._nodes[known:]]
            if self._cache and slots[0] >= 0:
                more = self._cache.keys_values(slots[slots >= 0])
            else:
                more = self.run(self._nodes[known : known + self._model.chunk_tokens])[1]
            self._leaves = {layer: self._with_ancestors(layer, *pair) for layer, pair in more.items()}
            known = len(next(iter(self._leaves.values()))[0])

    def run(self, nodes: Sequence[int]) -> tuple[torch.Tensor, dict[int, KeysValues]]:
        """Return the hidden states, keys and values of `nodes`, which descend from the path."""
        computed: dict[int, KeysValues] = {}

        def store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
            keys, values = keys.contiguous(), values.contiguous()  # a view would keep the queries alive
            computed.setdefault(layer, (keys, values))  # gradient checkpointing calls this twice
            return self._with_ancestors(layer, keys, values)

        tokens, depths = [self._tree.tokens[node] for node in nodes], [self._tree.depths[node] for node in nodes]
        with (self._cache.activations.replay(self._slots[nodes]) if self._cache else NO_REUSE).running():
            hidden, _ = self._model.tree_pass(tokens, segments_of(depths), store)
        return hidden, dict(computed)

    def _with_ancestors(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
        keys, values = keys.float(), values.float()  # so that the gradients of many branches are summed in float32
        if layer not in self._leaves:
            return keys, values
        above_keys, above_values = self._leaves[layer]
        return torch.cat([above_keys, keys]), torch.cat([above_values, values])


def _grad(leaf: torch.Tensor) -> torch.Tensor:
    assert leaf.grad is not None
    return leaf.grad


def _score(
    model: LanguageModel,
    batch: TokenBatch,
    value_head: torch.Tensor | None,
    hidden: torch.Tensor,
    logits: Logits,
    labels: list[int],
    rows: Sequence[int] | np.ndarray,
) -> Scores:
    """Score `labels`, which are at `rows` of `logits`, and scatter the results to the batch's tokens."""
    by_position = defaultdict(list)
    for index, row in zip(labels, rows, strict=True):
        by_position[batch.labels[index].position._replace(row=int(row))].append(index)
    labels_at = list(by_position.values())
    scored: list[int] = []
    logprobs, entropies = [torch.zeros(0, device=model.device)], [torch.zeros(0, device=model.device)]
    for indices, values in masked_logits(logits, list(by_position), model.masks):
        value_rows = [row for row, index in enumerate(indices) for _ in labels_at[index]]
        block_labels = [label for index in indices for label in labels_at[index]]
        scored += block_labels
        chosen = torch.tensor([value_rows, [batch.labels[label].column for label in block_labels]], device=model.device)
        if batch.with_entropy:
            values = values.log_softmax(-1)
            logprobs.append(values[tuple(chosen)])
            entropies.append(-(values.exp() * values).sum(-1)[chosen[0]])
        else:
            logprobs.append(ChosenLogprobs.apply(values, *chosen))
            entropies.append(values.new_zeros(len(value_rows)))
    slot_of_label = np.full(len(batch.labels), -1)
    slot_of_label[scored] = np.arange(len(scored))
    slot_of_token = slot_of_label[batch.label_of_token]
    here = np.flatnonzero(slot_of_token >= 0)
    tokens, order = (torch.from_numpy(array).to(model.device) for array in (here, slot_of_token[here]))
    values = torch.zeros(len(scored), device=model.device)
    if value_head is not None:
        row_of = dict(zip(labels, map(int, rows), strict=True))
        states = hidden[[row_of[index] for index in scored]].float()
        # Normalised, so that one learning rate suits every model's head.
        values = torch.nn.functional.rms_norm(states, states.shape[1:]) @ value_head[1:] + value_head[0]
    return Scores(tokens, *(part[order] for part in (torch.cat(logprobs), torch.cat(entropies), values)))
