"""The CPU's shortcuts against the plain path: kept activations, fused blocks and its own attention."""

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
    trainer_for,
    training_logprobs,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay.cluster.process import tuned
from selfplay.config.sections import SamplingConfig
from selfplay.core.forms import Text
from selfplay.learn.learner import Learner
from selfplay.lm.attention import cpu as cpu_attention
from selfplay.lm.kernels.fused import fuse_blocks
from selfplay.lm.kernels.linear import Product
from selfplay.lm.sampling.sampler import Request


@pytest.fixture(scope="module")
def plain():
    return load(attention="plain")


@pytest.fixture
def multiplied(monkeypatch):
    """The number of rows in each forward product of the layers. The head's has 258 outputs."""
    rows, compute = [], Product.compute

    def counted(product, inputs):
        rows.append(len(inputs) * (len(product.layer.weight) != 258))
        return compute(product, inputs)

    monkeypatch.setattr(Product, "compute", counted)
    return rows


def sample(model, adapter, seed=0, count=6):
    sampler = sampler_for(model)
    sampler.predictor.cache.keep_activations([adapter])
    prompts = [trace.prompt for trace in branching_traces(seed, count)]
    requests = [Request(prompt, Text(5), index) for index, prompt in enumerate(prompts)]
    return sampler, sampler.sample(adapter, requests, SamplingConfig())


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    chunk_tokens=st.integers(7, 200),
    activations_mb=st.sampled_from([0.02, 0.3, 16]),
    cache_mb=st.sampled_from([0.15, 16]),
)
def test_whatever_part_is_kept_the_gradient_is_the_plain_paths(plain, seed, chunk_tokens, activations_mb, cache_mb):
    model = load(chunk_tokens=chunk_tokens, activations_mb=activations_mb, cache_mb=cache_mb)
    adapter = random_adapter(model, seed)
    with reserved_bytes() as reserved:
        sampler, traces = sample(model, adapter, seed)
    sampler.score(random_adapter(model, seed + 1), traces[::2])  # in a small cache, this takes over slots
    traces += branching_traces(seed + 1, count=2)
    cache = sampler.predictor.cache
    assert cache_mb < sum(reserved) / 2**20 <= cache_mb + activations_mb
    assert relative_error(gradient(model, adapter, traces, cache), gradient(plain, adapter, traces)) < 1e-5


@pytest.mark.usefixtures("bfloat16_throughout")
def test_bfloat16_keeps_its_activations_too(plain):
    model = load(dtype="bfloat16")
    adapter = random_adapter(model)
    sampler, traces = sample(model, adapter)
    assert sampler.predictor.cache.activations.used
    kept = gradient(model, adapter, traces, sampler.predictor.cache)
    assert relative_error(kept, gradient(plain, adapter, traces)) < 0.05


@pytest.mark.parametrize(
    ("setting", "repeats"),
    [("seed=0", False), ("model.activations_mb=0", True), ("model.gradient_checkpointing=true", True)],
)
def test_a_steps_first_update_multiplies_no_token_forward_again(setting, repeats, multiplied, monkeypatch):
    trainer = trainer_for("env=kuhn", setting)
    update = Learner.update
    monkeypatch.setattr(Learner, "update", lambda *arguments: multiplied.clear() or update(*arguments))
    assert trainer.step(trainer.experiment.phases[0], seed=0)[1]["player"]["grad_norm"] > 0
    assert multiplied and any(multiplied) == repeats


def test_briefs_that_keep_recurring_are_computed_in_one_pass():
    def third_step(expecting):
        trainer, passes = trainer_for("env=avalon", "model.chunk_tokens=8192", "schedule.groups=8"), []
        phase, model = trainer.experiment.phases[1], trainer.adapters.model
        for seed in (0, 2):
            trainer.step(phase, seed)
        if not expecting:
            trainer.adapters.sampler.predictor.recurring.forget(())
        model.run_pass = lambda run: passes.append(1) or run()
        episodes, _ = trainer.step(phase, seed=1)
        return [[reply.text for _, reply in episode.turns] for episode in episodes], len(passes)

    (replies, passes), (same_replies, fewer_passes) = third_step(False), third_step(True)
    assert replies == same_replies and fewer_passes < passes


def test_only_a_learners_activations_are_kept_and_only_for_its_step():
    model = load()
    sampler, traces = sample(model, random_adapter(model))
    activations = sampler.predictor.cache.activations
    used = activations.used
    sampler.score(random_adapter(model, seed=1), traces)
    assert activations.used == used > 0
    sampler.forget()
    sampler.score(random_adapter(model), traces)
    assert activations.used == 0


@pytest.mark.parametrize(("architecture", "overrides"), [("llama", {}), ("mistral", {"sliding_window": 9})])
def test_decoding_over_strewn_paths_gives_the_plain_logprobs(model_folder, monkeypatch, architecture, overrides):
    folder, calls, call = model_folder(architecture, **overrides), [], torch.sparse.sampled_addmm
    monkeypatch.setattr(torch.sparse, "sampled_addmm", lambda *given, **named: calls.append(1) or call(*given, **named))
    model = load(folder)
    adapter = random_adapter(model)
    _, traces = sample(model, adapter, count=12)
    assert calls
    expected = training_logprobs(load(folder, attention="plain"), adapter, traces)
    torch.testing.assert_close(sampled_logprobs(traces), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("threads", [3, 5])
def test_attentions_gradient_is_the_same_however_its_rows_are_shared_out(plain, monkeypatch, threads):
    monkeypatch.setattr(cpu_attention, "_FEWEST_ROWS", 4)
    model = load(chunk_tokens=61)
    adapter, traces = random_adapter(model), branching_traces(0, count=4)
    with tuned(threads):
        ours = gradient(model, adapter, traces)
    assert relative_error(ours, gradient(plain, adapter, traces)) < 1e-5


def fused(network):
    return {type(module).__name__ for module in network.modules() if "forward" in vars(module)}


def test_only_blocks_that_compute_the_same_are_fused(model_folder, plain):
    assert fused(load().network) == {"LlamaRMSNorm", "LlamaMLP", "LlamaDecoderLayer"}
    assert fused(load(model_folder("gemma2")).network) == {"Gemma2RMSNorm"}  # its gain is 1 + weight, its gate a GELU
    assert not fused(plain.network)

    network = load(attention="plain").network
    for layer in network.model.layers:
        layer.mlp.act_fn = torch.nn.Sequential(torch.nn.Hardtanh(-7, 7), torch.nn.SiLU())
    fuse_blocks(network)
    assert fused(network) == {"LlamaRMSNorm"}


def test_a_model_that_fusing_breaks_keeps_its_stock_blocks(monkeypatch):
    def overdo(network):
        blocks = fuse_blocks(network)
        network.model.norm.forward = torch.neg
        return blocks

    monkeypatch.setattr("selfplay.lm.probes.fuse_blocks", overdo)
    model = load()
    assert model.kernel == "tiled" and fused(model.network) == {"LlamaDecoderLayer"}
