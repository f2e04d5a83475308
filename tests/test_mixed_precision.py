"""`model.dtype=bfloat16` on a CPU that has it, against float32."""

import pytest
import torch
from helpers import (
    branching_traces,
    gradient,
    load,
    random_adapter,
    relative_error,
    sampler_for,
    training_logprobs,
)

from selfplay.config.sections import SamplingConfig
from selfplay.core.forms import Text
from selfplay.lm.kernels.bfloat16 import cpu_has_bfloat16
from selfplay.lm.kernels.heads import Bfloat16Head
from selfplay.lm.sampling.sampler import Request

pytestmark = pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs a processor with bfloat16")


def test_only_the_products_are_in_bfloat16():
    model = load(dtype="bfloat16")
    assert (model.precision, model.network.dtype) == (torch.bfloat16, torch.float32)
    assert {layer.weight.dtype for layer in model.lora.layers.values()} == {torch.bfloat16}


@pytest.mark.parametrize("change", [("cpu_has_bfloat16", lambda: False), ("MAX_PACKED_PARAMETERS", 1000)])
def test_another_processor_or_a_large_model_gets_bfloat16_throughout(monkeypatch, change):
    monkeypatch.setattr(f"selfplay.lm.loading.{change[0]}", change[1])
    assert load(dtype="bfloat16").network.dtype == torch.bfloat16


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


@pytest.mark.parametrize("bias", [False, True])
def test_the_likeliest_tokens_logits_are_not_rounded(bias):
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(64, 500, bias).requires_grad_(False), (30 * torch.randn(7, 64)).requires_grad_()
    logits, exact = Bfloat16Head(layer)(rows), layer(rows)
    gaps = (logits - exact).abs()
    assert gaps.gather(1, exact.topk(8).indices).max() < 1e-4 < gaps.mean() < 0.1
    assert relative_error(*(torch.autograd.grad(found.logsumexp(1).sum(), rows)[0] for found in (logits, exact))) < 0.01
    assert layer.weight.dtype == torch.float32
