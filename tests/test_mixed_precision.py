"""`model.dtype=bfloat16` on a CPU that has it, against float32."""

import pytest
import torch
from helpers import (
    assert_same_run,
    branching_traces,
    gradient,
    load,
    random_adapter,
    relative_error,
    sampler_for,
    smoke,
    training_logprobs,
)

from selfplay.config.sections import SamplingConfig
from selfplay.core.forms import Text
from selfplay.lm.attention.cpu import CpuPlan
from selfplay.lm.attention.plans import Softmax
from selfplay.lm.attention.rounded import RoundedPlan
from selfplay.lm.kernels.bfloat16 import cpu_has_bfloat16
from selfplay.lm.kernels.heads import Bfloat16Head
from selfplay.lm.kernels.linear import Product
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.tiny import tiny_model, tiny_tokenizer
from selfplay.lm.tree import PrefixTree, segments_of

pytestmark = pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs a processor with bfloat16")


def test_only_the_products_are_in_bfloat16():
    model = load(dtype="bfloat16")
    assert (model.precision, model.dtype) == (torch.bfloat16, torch.float32)
    assert {layer.weight.dtype for layer in model.lora.layers.values()} == {torch.bfloat16}


@pytest.mark.parametrize(("dtype", "expected"), [("auto", "float32"), ("bfloat16", "bfloat16")])
def test_a_run_records_the_precision_that_it_was_given(tmp_path, dtype, expected):
    assert smoke(tmp_path, "env=kuhn", f"model.dtype={dtype}").info()["precisions"] == [expected]


@pytest.mark.parametrize("change", [("cpu_has_bfloat16", lambda: False), ("MAX_PACKED_PARAMETERS", 1000)])
def test_another_processor_or_a_large_model_gets_bfloat16_throughout(monkeypatch, change):
    monkeypatch.setattr(f"selfplay.lm.loading.{change[0]}", change[1])
    assert load(dtype="bfloat16").dtype == torch.bfloat16


@pytest.mark.parametrize("attention", ["auto", "rows", "plain"])
def test_sampler_and_trainer_agree_with_float32(attention):
    model, exact = load(dtype="bfloat16", attention=attention), load(attention="plain")
    adapter, sampler = random_adapter(model), sampler_for(model)
    requests = [Request(trace.prompt, Text(5), seed) for seed, trace in enumerate(branching_traces(0, 6))]
    traces = sampler.sample(adapter, requests, SamplingConfig())
    sampled = torch.tensor([token.logprob for trace in traces for token in trace.sampled])
    for trainer in (model, exact):
        assert (training_logprobs(trainer, adapter, traces) - sampled).abs().mean() < 0.01
    assert relative_error(gradient(model, adapter, traces), gradient(exact, adapter, traces)) < 0.05


@pytest.mark.parametrize(("bias", "tokens"), [(False, 500), (True, 500), (False, 4096)])
def test_the_likeliest_tokens_logits_are_not_rounded(bias, tokens):
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(64, tokens, bias).requires_grad_(False), (30 * torch.randn(7, 64)).requires_grad_()
    logits, exact = Bfloat16Head(layer)(rows), layer(rows)
    gaps = (logits - exact).abs()
    assert gaps.gather(1, exact.topk(8).indices).max() < 1e-4 < gaps.mean() < 0.1
    assert relative_error(*(torch.autograd.grad(found.logsumexp(1).sum(), rows)[0] for found in (logits, exact))) < 0.01
    assert layer.weight.dtype == torch.float32


@pytest.mark.parametrize(
    ("least", "nudge", "settings", "expected"),
    [
        (1000, 0, {}, torch.bfloat16),
        (10**6, 0, {}, torch.float32),
        (1000, 1e-5, {}, torch.float32),
        (1000, 0, {"dtype": "float32"}, torch.float32),
    ],
)
def test_auto_takes_bfloat16_for_a_sizeable_model_whose_weights_it_holds_exactly(
    tmp_path, monkeypatch, least, nudge, settings, expected
):
    monkeypatch.setattr("selfplay.lm.loading._LEAST_MIXED_PARAMETERS", least)
    network = tiny_model()
    network.model.layers[1].mlp.up_proj.weight.data += nudge  # as a merged adapter would
    network.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    assert load(str(tmp_path), **settings).precision == expected


@pytest.mark.parametrize("count", [32, 500])
@torch.no_grad()
def test_an_update_far_below_the_rounding_step_still_moves_the_outputs(count):
    torch.manual_seed(0)
    product, rows = Product(torch.nn.Linear(256, 256, bias=False), pack=False), torch.randn(count, 256)
    product.use_bfloat16()
    before, down, up = product(rows), torch.randn(4, 256) / 16, 5e-5 * torch.randn(4, 256)
    product.factors = down, up
    change, wanted = product(rows) - before, rows @ down.T @ up
    assert (change * wanted).sum() / wanted.square().sum() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("count", [0, 5, 100])
def test_a_products_gradients_are_autograds(count):
    torch.manual_seed(0)
    layer, grad = torch.nn.Linear(96, 40).requires_grad_(False), torch.randn(count, 40)
    rows, down, up = leaves = [(torch.randn(shape) / 8).requires_grad_() for shape in ((count, 96), (4, 96), (4, 40))]
    expected = torch.autograd.grad(layer(rows) + rows @ down.T @ up, leaves, grad)
    product = Product(layer, pack=False)
    product.use_bfloat16()
    product.factors = down, up
    for found, exact in zip(torch.autograd.grad(product(rows), leaves, grad), expected, strict=True):
        assert (found - exact).norm() <= 0.01 * exact.norm()


@pytest.mark.parametrize("window", [None, 40])
@pytest.mark.parametrize("seed", range(3))
def test_attention_agrees_with_float32_however_much_the_keys_share(seed, window):
    torch.manual_seed(seed)
    tree = PrefixTree([trace.prompt for trace in branching_traces(seed, longest=300)])
    queries, keys, values, grad = (torch.randn(len(tree), heads, 16) for heads in (6, 2, 2, 6))
    inputs = [tensor.requires_grad_() for tensor in (queries, keys + 100 * torch.randn(2, 16), values)]
    found = []
    for plan in (RoundedPlan, CpuPlan):
        outputs = plan(segments_of(tree.depths), torch.float32, window)(*inputs, Softmax(0.25))
        found.append((outputs.detach(), *torch.autograd.grad(outputs, inputs, grad)))
    assert all(0 < relative_error(ours, exact) < 0.02 for ours, exact in zip(*found, strict=True))


@pytest.mark.parametrize("activations_mb", [0.1, 64])
def test_samplings_activations_give_float32s_gradient_whether_some_or_all_are_kept(activations_mb):
    model = load(dtype="bfloat16", activations_mb=activations_mb, chunk_tokens=100)
    adapter, sampler = random_adapter(model), sampler_for(model)
    sampler.predictor.begin_step([adapter])
    requests = [Request(trace.prompt, Text(8), seed) for seed, trace in enumerate(branching_traces(0, 12))]
    traces, cache = sampler.sample(adapter, requests, SamplingConfig()), sampler.predictor.cache
    assert (cache.activations.used == cache.activations.capacity) == (activations_mb < 1)
    exact = gradient(load(attention="plain"), adapter, traces)
    assert relative_error(gradient(model, adapter, traces, cache), exact) < 0.05


def test_a_continued_run_equals_an_unbroken_one(tmp_path):
    words = "env=task", "model.dtype=bfloat16", "algorithm.entropy=0.1", "sampling.max_tokens=8"
    for rounds in (1, 2):
        continued = smoke(tmp_path / "continued", *words, f"rounds={rounds}")
    assert any(row.get("grad_norm") for row in continued.metrics)
    assert_same_run(continued, smoke(tmp_path / "unbroken", *words, "rounds=2"))
