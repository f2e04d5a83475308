"""The sampler's KV cache, with prefix sharing and LRU eviction under one memory budget."""

import mmap
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import torch

from selfplay.core.episode import Ids
from selfplay.lm.attention.plans import KeysValues
from selfplay.lm.kernels.activations import Activations, OpSurvey
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.lm.tree import Segment, common_length
from selfplay.support.errors import SelfplayError

MAX_SLOTS = 2**25
_HUGE_POOL = 64 * 2**20

_Key = tuple[str, Ids]


def _reserve(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    """Allocate a large buffer. On a CPU it is memory-mapped, so only the written part takes memory."""
    if not like.is_cpu:
        return like.new_empty(shape)
    pages = mmap.mmap(-1, int(np.prod(shape)) * like.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # huge pages spare most page faults, but waste half of the last one
        pages.madvise(mmap.MADV_HUGEPAGE if len(pages) >= _HUGE_POOL else mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


class SlotIndex:
    """Maps each token of each cached context to its KV slot.

    Contexts are kept sorted, which makes a prefix tree of them: the longest cached prefix of any context
    is found in one of its two neighbours. Contexts that share a prefix share its slots.
    """

    def __init__(self, capacity: int) -> None:
        self._sorted: list[_Key] = []
        self._slots: OrderedDict[_Key, np.ndarray] = OrderedDict()  # least recently used first
        self._ref_counts = np.zeros(capacity, dtype=np.int32)
        self._free = np.arange(capacity)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def longest_prefix(self, version: str, context: Ids) -> np.ndarray:
        index = bisect_left(self._sorted, (version, context))
        neighbours = [key for key in self._sorted[max(index - 1, 0) : index + 1] if key[0] == version]
        if not neighbours:
            return self._free[:0]
        shared, key = max((common_length(key[1], context), key) for key in neighbours)
        self._slots.move_to_end(key)
        return self._slots[key][:shared]

    def add(self, version: str, context: Ids, prefix: np.ndarray) -> np.ndarray:
        """Give the rest of `context` the lowest free slots, and return the slots of all of it."""
        missing = len(context) - len(prefix)
        slots, self._free = np.concatenate([prefix, self._free[:missing]]), self._free[missing:]
        index = bisect_left(self._sorted, (version, context))
        self._sorted.insert(index, (version, context))
        self._slots[version, context] = slots
        self._ref_counts[slots] += 1
        if index and self._sorted[index - 1] == (version, context[: len(prefix)]):
            self._drop(self._sorted[index - 1])  # the longer context stands for it now
        return slots

    def evict(self, needed: int, keep: np.ndarray) -> None:
        """Evict the least recently used contexts: an eighth of the slots at least, so that this is rare."""
        self._ref_counts[keep] += 1
        free = np.count_nonzero(self._ref_counts == 0)
        while self._slots and free < max(needed, len(self._ref_counts) // 8):
            free += self._drop(next(iter(self._slots)))
        self._free = np.flatnonzero(self._ref_counts == 0)
        self._ref_counts[keep] -= 1

    def _drop(self, key: _Key) -> int:
        del self._sorted[bisect_left(self._sorted, key)]
        slots = self._slots.pop(key)
        self._ref_counts[slots] -= 1
        return int(np.count_nonzero(self._ref_counts[slots] == 0))


class PrefixCache:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._layers: list[int] = []
        survey = OpSurvey(1)
        with survey.running():
            self._shapes = self._measure()
        token_bytes = sum(shape.numel() for shape in self._shapes.values()) * model.dtype.itemsize
        self.capacity = min(int(model.cache_mb * 2**20 / token_bytes), MAX_SLOTS)
        self._pools: dict[object, torch.Tensor] = {}
        is_mixed = model.precision != model.dtype
        ops = {op: row.to(model.precision) if is_mixed else row for op, row in survey.ops.items()}
        self.activations = Activations(ops, model.activations_mb, self.capacity, _reserve)
        self.clear()

    def keep_activations(self, adapters: Collection[Adapter]) -> None:
        """Record the activations of these adapters, which will be trained on what they sample next."""
        self._learning = {adapter.version for adapter in adapters}

    def clear(self) -> None:
        self.activations.clear()
        self.keep_activations(())
        self._keeping = False
        self._index = SlotIndex(self.capacity)
        self._tokens: list[int] = []
        self._segments: list[Segment] = []

    @torch.inference_mode()
    def hidden(self, adapter: Adapter, contexts: Sequence[Ids]) -> torch.Tensor:
        """Return the last hidden state of each context, computing only the tokens that are not cached."""
        if (longest := max(map(len, contexts))) > self.capacity:
            raise SelfplayError(
                f"model.cache_mb={self._model.cache_mb:g} holds {self.capacity:,} tokens, "
                f"fewer than one context of {longest:,}"
            )
        self._model.lora.activate(adapter)
        self._keeping = adapter.version in self._learning
        order = sorted(range(len(contexts)), key=contexts.__getitem__, reverse=True)  # long before its prefixes
        results: list[torch.Tensor] = []
        pending: list[int] = []
        for context in map(contexts.__getitem__, order):
            slots = self._index.longest_prefix(adapter.version, context)
            cached = len(slots)
            if len(context) - cached > self._index.free_slots:
                results.append(self._read(pending))
                self._index.evict(len(context) - cached, keep=slots)
            if cached < len(context):
                slots = self._index.add(adapter.version, context, slots)
                self._queue(context, slots, cached)
            pending.append(int(slots[-1]))
        results.append(self._read(pending))
        return torch.cat(results)[np.argsort(order)]

    def slots(self, adapter: Adapter, context: Ids) -> np.ndarray:
        """Return the slots of the longest cached prefix of `context`."""
        return self._index.longest_prefix(adapter.version, context)

    def keys_values(self, slots: np.ndarray) -> dict[int, KeysValues]:
        index = torch.from_numpy(slots).to(self._model.device)
        return {
            layer: (self._pool((layer, "keys"))[index], self._pool((layer, "values"))[index]) for layer in self._layers
        }

    def _queue(self, context: Ids, slots: np.ndarray, done: int) -> None:
        budget = self._model.chunk_tokens
        while done < len(context):
            stop = min(len(context), done + budget - len(self._tokens))
            self._tokens += context[done:stop]
            self._segments.append(Segment(stop - done, slots[:stop]))
            done = stop
            if len(self._tokens) == budget:
                self._compute_queue()

    def _read(self, pending: list[int]) -> torch.Tensor:
        self._compute_queue()
        hidden = self._pool("hidden")[pending]
        pending.clear()
        return hidden

    def _compute_queue(self) -> None:
        if not self._tokens:
            return
        written = np.concatenate([path[-length:] for length, path in self._segments])
        slots = torch.from_numpy(written).to(self._model.device)

        def store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
            all_keys, all_values = self._pool((layer, "keys")), self._pool((layer, "values"))
            return all_keys.index_copy_(0, slots, keys), all_values.index_copy_(0, slots, values)

        with self.activations.recording(written, self._keeping):
            hidden, _ = self._model.tree_pass(self._tokens, self._segments, store)
        self._pool("hidden").index_copy_(0, slots, hidden)
        self._tokens, self._segments = [], []

    def _pool(self, name: object) -> torch.Tensor:
        # Slots are first used in rising order, so attention never reads the part that was never written.
        if name not in self._pools:
            like = torch.empty(0, dtype=self._model.dtype, device=self._model.device)
            self._pools[name] = _reserve((self.capacity, *self._shapes[name]), like)
        return self._pools[name]

    @torch.no_grad()
    def _measure(self) -> dict[object, torch.Size]:
        """Return the shapes of one token's keys, values and hidden state, by running one."""
        shapes: dict[object, torch.Size] = {}

        def store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
            self._layers.append(layer)
            shapes[layer, "keys"], shapes[layer, "values"] = keys.shape[1:], values.shape[1:]
            return keys, values

        shapes["hidden"] = self._model.tree_pass([0], [Segment(1, np.arange(1))], store)[0].shape[1:]
        return shapes
