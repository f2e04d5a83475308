"""The prefix tree against its oracles: the plain path, and stock PEFT on stock attention."""

import sys
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from helpers import (
    branching_traces,
    gradient,
    load,
    random_adapter,
    relative_error,
    reserved_bytes,
    sampled_logprobs,
    sampler_for,
    training_logprobs,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import PeftModel
from transformers import AutoModelForCausalLM

from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import SampledToken, TokenSet, Trace
from selfplay.core.forms import Choice, Text
from selfplay.learn.engine import Engine
from selfplay.lm.kernels import linear
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.scoring import TokenBatch
from selfplay.lm.tree import PrefixTree

ARCHITECTURES = ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in ("qwen2", "qwen3", "gpt2"))]
ROWS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12).map(tuple), min_size=1, max_size=12)


@given(ROWS, st.integers(1, 9))
def test_each_distinct_prefix_is_one_node_in_one_chunk(rows, budget):
    tree = PrefixTree(rows)
    assert len(tree) == len({row[:length] for row in rows for length in range(1, len(row) + 1)})
    for row in rows:
        path = tree.paths[row].tolist()
        assert tuple(tree.tokens[node] for node in path) == row
        assert tree.ancestors(path[-1]) == path[:-1]
    chunks = tree.chunks(budget)
    assert [node for chunk in chunks for node in chunk] == list(range(len(tree)))
    assert max(map(len, chunks)) <= budget


@pytest.fixture(scope="module", params=ARCHITECTURES)
def folder(request, model_folder):
    return model_folder(request.param)


@pytest.mark.parametrize("attention", ["tiled", "varlen"])
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), chunk_tokens=st.integers(5, 26), checkpointing=st.booleans())
def test_the_tree_gives_the_plain_paths_logprobs_and_gradients(folder, attention, seed, chunk_tokens, checkpointing):
    tree = load(folder, attention=attention, chunk_tokens=chunk_tokens, gradient_checkpointing=checkpointing)
    plain = load(folder, attention="plain")
    # The tree grows with the chunks, since each chunk recomputes its ancestors.
    adapter, traces = random_adapter(tree, seed), branching_traces(seed, count=8, longest=8 + chunk_tokens)
    assert (tree.kernel, plain.kernel) == (attention, None)
    assert len(PrefixTree([trace.prompt for trace in traces]).chunks(chunk_tokens)) >= 3

    expected = training_logprobs(plain, adapter, traces)
    torch.testing.assert_close(training_logprobs(tree, adapter, traces), expected, atol=2e-5, rtol=0)
    cached = torch.tensor([value for values in sampler_for(tree).score(adapter, traces) for value in values])
    torch.testing.assert_close(cached, expected, atol=2e-5, rtol=0)
    assert relative_error(gradient(tree, adapter, traces), gradient(plain, adapter, traces)) < 1e-5


@pytest.mark.parametrize("attention", ["tiled", "varlen"])
def test_segments_longer_than_a_tile_or_a_gather(attention, monkeypatch):
    monkeypatch.setattr("selfplay.lm.attention.plans.GATHERED_KEYS", 500)
    tree, plain = load(attention=attention, chunk_tokens=400), load(attention="plain")
    adapter, traces = random_adapter(tree), branching_traces(0, longest=400)
    assert relative_error(gradient(tree, adapter, traces), gradient(plain, adapter, traces)) < 1e-5


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_stock_peft_gives_the_same_logprobs_and_gradients(folder, tmp_path):
    model = load(folder, chunk_tokens=30)
    adapter = random_adapter(model)
    traces = [
        t._replace(sampled=tuple(d._replace(allowed=TokenSet.ANY) for d in t.sampled)) for t in branching_traces(1)
    ]
    ours = Engine(model).gradient(adapter, TokenBatch(traces), lambda scores: scores.logprobs.sum())
    ours = ours[: len(adapter.flat())]  # the value head follows

    adapter.save(tmp_path, folder)
    stock = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(folder), tmp_path, is_trainable=True).eval()
    logprobs = []
    for prompt, reply, draws, temperature, *_ in traces:
        row = (stock(torch.tensor([prompt + reply])).logits[0] / temperature).log_softmax(-1)
        logprobs += [row[len(prompt) + offset - 1, reply[offset]] for offset, _, _ in draws]
    sum(logprobs).backward()
    torch.testing.assert_close(
        training_logprobs(model, adapter, traces), torch.stack(logprobs).detach(), atol=2e-5, rtol=0
    )
    assert relative_error(ours, torch.cat([p.grad.flatten() for p in stock.parameters() if p.requires_grad])) < 1e-5


def test_a_row_scores_the_same_beside_a_longer_one(model_folder):
    model = load(model_folder("gpt2"))
    adapter = random_adapter(model)
    short, long = (
        Trace(tuple(range(start, 60)), (7,), (SampledToken(0, TokenSet.ANY, 0.0),), 1.0) for start in (55, 5)
    )
    beside = training_logprobs(model, adapter, [long, short])[1]
    assert float(beside) == pytest.approx(float(training_logprobs(model, adapter, [short])), abs=1e-5)


def test_a_shared_prefix_is_computed_once_in_sampling_and_in_training():
    model = load()
    adapter, sampler = random_adapter(model), sampler_for(model)
    requests = [Request((*range(100), tail, 1, 2), Choice(("a", "b")), seed) for tail in range(5) for seed in range(20)]
    model.tokens_computed = 0
    traces = sampler.sample(adapter, requests, SamplingConfig())
    assert model.tokens_computed == 100 + 5 * 3
    sampler.sample(adapter, [Request((*requests[0].prompt, 9, 9), Choice(("a", "b")), 0)], SamplingConfig())
    assert model.tokens_computed == 115 + 2
    gradient(model, adapter, traces)
    assert model.tokens_computed == 117 + 115


@pytest.mark.slow
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), attention=st.sampled_from(["tiled", "varlen"]))
def test_a_small_cache_changes_nothing_but_the_work(seed, attention):
    requests = [Request(trace.prompt, Text(6), index) for index, trace in enumerate(branching_traces(seed, count=30))]
    requests += [Request((first, *range(40)), Text(6), first) for first in range(6)]
    small, large = load(cache_mb=0.15, chunk_tokens=50, attention=attention), load()
    sampler, adapter = sampler_for(small), random_adapter(small)
    with reserved_bytes() as reserved:
        squeezed = sampler.sample(adapter, requests, SamplingConfig())
    roomy = sampler_for(large).sample(adapter, requests, SamplingConfig())
    assert [trace.reply for trace in squeezed] == [trace.reply for trace in roomy]
    torch.testing.assert_close(sampled_logprobs(squeezed), sampled_logprobs(roomy), atol=1e-4, rtol=0)
    assert small.tokens_computed > large.tokens_computed
    assert 0 < sum(reserved) <= 0.15 * 2**20


@pytest.mark.parametrize("sampled", [slice(0, None), slice(0, 4)])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_training_reuses_what_sampling_computed(folder, sampled, checkpointing):
    model = load(folder, chunk_tokens=16, gradient_checkpointing=checkpointing)
    adapter, sampler, traces = random_adapter(model), sampler_for(model), branching_traces(2)
    sampler.score(random_adapter(model, seed=9), traces)  # another adapter's keys must not be taken
    sampler.score(adapter, traces[sampled])
    work = []
    for cache in (None, sampler.predictor.cache):
        model.tokens_computed = 0
        work.append((gradient(model, adapter, traces, cache), model.tokens_computed))
    assert relative_error(work[1][0], work[0][0]) < 1e-5
    distinct = len(PrefixTree([label.row for label in TokenBatch(traces).labels]))
    assert distinct <= work[1][1] < work[0][1]
    assert (work[1][1] == distinct) == (sampled.stop is None)


@pytest.mark.parametrize("seed", range(4))
def test_reuse_survives_eviction(seed):
    model = load(chunk_tokens=30, cache_mb=0.15)
    adapter, sampler, traces = random_adapter(model), sampler_for(model), branching_traces(seed, count=16, longest=30)
    for own in (adapter, random_adapter(model, seed=9), adapter):
        sampler.score(own, traces[seed:])
    reused = gradient(model, adapter, traces, sampler.predictor.cache)
    assert relative_error(reused, gradient(model, adapter, traces)) < 1e-5


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_flash_attention_is_given_the_right_segments(monkeypatch, model_folder, architecture):
    """flash-attn needs a GPU, so its documented behaviour is spelt out here in its place."""

    def varlen(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        causal,
        window_size=(-1, -1),
        softcap=0,
    ):
        assert causal
        assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32
        assert (max_seqlen_q, max_seqlen_k) == (cu_seqlens_q.diff().max(), cu_seqlens_k.diff().max())
        outputs = []
        for (q0, q1), (k0, k1) in zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True):
            visible = torch.ones(q1 - q0, k1 - k0, dtype=torch.bool).tril((k1 - k0) - (q1 - q0))
            if window_size != (-1, -1):
                visible = visible.triu((k1 - k0) - (q1 - q0) - window_size[0])
            keys, values = (tensor[k0:k1].repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v))
            logits = softmax_scale * torch.einsum("qhw,khw->hqk", q[q0:q1], keys)
            logits = softcap * (logits / softcap).tanh() if softcap else logits
            outputs.append(torch.einsum("hqk,khw->qhw", logits.masked_fill(~visible, -torch.inf).softmax(-1), values))
        return torch.cat(outputs)

    folder = model_folder(architecture, sliding_window=9, attn_logit_softcapping=0.05)
    tree, plain = load(folder, chunk_tokens=40), load(folder, attention="plain")
    adapter, traces = random_adapter(tree), branching_traces(0)
    expected = gradient(plain, adapter, traces)
    monkeypatch.setitem(sys.modules, "flash_attn", SimpleNamespace(flash_attn_varlen_func=varlen))
    tree.kernel = "flash"
    assert relative_error(gradient(tree, adapter, traces), expected) < 1e-5


def test_the_cache_keeps_adapters_apart():
    model = load()
    sampler, traces = sampler_for(model), branching_traces(0)
    for adapter in (random_adapter(model, 1), random_adapter(model, 2), random_adapter(model, 1)):
        cached = torch.tensor([value for values in sampler.score(adapter, traces) for value in values])
        torch.testing.assert_close(cached, training_logprobs(model, adapter, traces), atol=2e-5, rtol=0)


@pytest.mark.skipif(torch.backends.quantized.engine not in ("x86", "fbgemm"), reason="needs FBGEMM")
def test_packed_weights_change_only_rounding(folder, monkeypatch):
    packed = load(folder)
    monkeypatch.setattr("selfplay.lm.kernels.linear.MAX_PACKED_PARAMETERS", 0)
    unpacked, adapter, traces = load(folder), random_adapter(packed), branching_traces(0)
    scores, dense_products = [], []
    for model in (packed, unpacked):
        with patch.object(linear, "multiply", wraps=linear.multiply) as multiply:
            scores.append(training_logprobs(model, adapter, traces[:3]))
        dense_products.append(multiply.call_count)
    assert dense_products[0] < dense_products[1]
    torch.testing.assert_close(*scores, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("mistral", {"sliding_window": 1}),
        ("gpt_oss", {"sliding_window": 150, "num_local_experts": 2, "num_experts_per_tok": 2}),
        ("gemma2", {"sliding_window": 9, "attn_logit_softcapping": 0.05}),
        ("llama4_text", {"attention_chunk_size": 50, "num_local_experts": 1, "intermediate_size_mlp": 32}),
    ],
)
def test_both_kernels_follow_windows_chunks_caps_and_sinks_across_tiles(model_folder, architecture, overrides):
    model = load(model_folder(architecture, **overrides), chunk_tokens=200, gradient_checkpointing=True)
    adapter, traces = random_adapter(model), branching_traces(0, count=3, longest=200)
    assert model.kernel == "tiled" and max(len(trace.prompt) for trace in traces) > 150
    gradients = {}
    for model.kernel in ("tiled", "varlen", None):
        gradients[model.kernel] = gradient(model, adapter, traces)
    assert max(relative_error(gradients[kernel], gradients[None]) for kernel in ("tiled", "varlen")) < 1e-4


def test_longrope_ends_the_context_where_it_would_turn_old_keys(model_folder):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    assert load(model_folder("phi3", rope_parameters=rope, original_max_position_embeddings=99)).context_length == 99
