"""What must not grow with the batch, measured on the tensors themselves."""

import weakref

import pytest
import torch
from helpers import load, random_adapter, sampler_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import SampledToken, TokenSet, Trace
from selfplay.core.forms import Text
from selfplay.learn.engine import Engine
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.scoring import TokenBatch


def dense_in(values):
    """A sparse tensor has no storage of its own. Its parts are seen when they are read."""
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided]


class Watch(TorchDispatchMode):
    """Records the shape of every tensor that is made, and the peak of their live bytes."""

    def __init__(self):
        super().__init__()
        self.shapes, self.live, self.peak = set(), {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        inputs = {tensor.untyped_storage().data_ptr() for tensor in dense_in((args, kwargs))}
        for tensor in dense_in(result):
            if (key := tensor.untyped_storage().data_ptr()) not in inputs:
                self.shapes.add(tuple(tensor.shape))
                self.live[key] = tensor.untyped_storage().nbytes()
                weakref.finalize(tensor.untyped_storage(), self.live.pop, key, None)
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def watch_update(model, traces):
    engine, adapter = Engine(model), random_adapter(model)
    with Watch() as watch:
        engine.gradient(adapter, TokenBatch(traces), lambda scores: scores.logprobs.sum())
    return watch


def replies(prompt, count, length=8):
    draws = tuple(SampledToken(offset, TokenSet.ANY, 0.0) for offset in range(length))
    return [Trace(prompt, (first % 256, first // 256, *range(length - 2)), draws, 1.0) for first in range(count)]


@pytest.mark.slow
def test_logits_exist_only_for_reply_tokens_and_memory_is_flat_in_group_size(model_folder):
    model = load(model_folder(vocab_size=150_000, hidden_size=16), chunk_tokens=16)
    prompt = tuple(position % 256 for position in range(2000))
    small, large = (watch_update(model, replies(prompt, count)) for count in (2, 16))
    assert max(shape[0] for shape in large.shapes if len(shape) == 2 and shape[1] == 150_000) <= 16
    assert large.peak <= 1.25 * small.peak


@pytest.mark.parametrize("attention", ["tiled", "varlen"])
@pytest.mark.slow
def test_no_tensor_grows_with_the_number_of_matches(attention):
    model = load(chunk_tokens=200, attention=attention)
    small, large = (watch_update(model, replies((1,) * 50, count, length=40)) for count in (10, 100))
    assert large.peak <= 1.25 * small.peak


def test_sampling_holds_only_a_few_rows_of_logits():
    model = load()
    requests = [Request((index % 256, index // 256), Text(1), index) for index in range(600)]
    with Watch() as watch:
        sampler_for(model).sample(random_adapter(model), requests, SamplingConfig())
    assert max(shape[0] for shape in watch.shapes if len(shape) == 2 and shape[1] == 258) == 128


def test_gradient_checkpointing_saves_memory(model_folder):
    folder, traces = model_folder(num_hidden_layers=8), replies((1,) * 300, 4)
    kept, recomputed = (watch_update(load(folder, gradient_checkpointing=on), traces).peak for on in (False, True))
    assert recomputed < kept / 2


def test_gathered_ancestors_are_neither_kept_nor_made_all_at_once(monkeypatch):
    monkeypatch.setattr("selfplay.lm.attention.plans.GATHERED_KEYS", 4000)
    traces = replies((1,) * 500, 128, length=4)
    tiled, varlen = (watch_update(load(chunk_tokens=2048, attention=kind), traces).peak for kind in ("tiled", "varlen"))
    assert varlen < 2 * tiled
