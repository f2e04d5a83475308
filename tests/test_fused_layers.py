"""Fused decoder layers, beside those of `transformers`."""

import pytest
import torch
from helpers import branching_traces, gradient, load, random_adapter, relative_error, sampler_for, training_logprobs
from safetensors.torch import load_file, save_file

from selfplay.lm.kernels.heads import Unrounded

GRANITE = {"residual_multiplier": 0.3, "attention_multiplier": 0.1, "embedding_multiplier": 2.0}
DENSE = {"layer_types": ["full_attention"] * 2, "num_local_experts": 0, "position_embedding_type": "rope"}


def fused_layers(model):
    return [layer for layer in model.network.get_decoder().layers if "forward" in vars(layer)]


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("mistral", {"sliding_window": 9}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("granite", GRANITE),
        ("granitemoehybrid", GRANITE | DENSE),
    ],
)
def test_a_fused_layer_gives_the_stock_logprobs_and_gradient(model_folder, architecture, overrides):
    folder, generator = model_folder(architecture, **overrides), torch.Generator().manual_seed(0)
    weights = load_file(file := f"{folder}/model.safetensors")
    varied = {k: w + 0.3 * torch.randn(w.shape, generator=generator) for k, w in weights.items() if w.dim() == 1}
    save_file(weights | varied, file, {"format": "pt"})  # new gains are all 1, and biases 0
    model, plain = load(folder, chunk_tokens=70), load(folder, attention="plain")
    assert len(fused_layers(model)) == 2 and not fused_layers(plain)
    adapter, traces = random_adapter(model), branching_traces(0)
    expected = training_logprobs(plain, adapter, traces)
    cached = torch.tensor([value for values in sampler_for(model).score(adapter, traces) for value in values])
    for logprobs in (cached, training_logprobs(model, adapter, traces)):
        torch.testing.assert_close(logprobs, expected, atol=5e-5, rtol=0)
    assert relative_error(gradient(model, adapter, traces), gradient(plain, adapter, traces)) < 1e-4


@pytest.mark.usefixtures("bfloat16_throughout")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("activation", "count"), [("silu", 2), ("gelu", 0)])
def test_a_layer_with_another_activation_stays_as_it_is(model_folder, dtype, activation, count):
    assert len(fused_layers(load(model_folder(hidden_act=activation), dtype=dtype))) == count


def test_checkpointed_layers_stay_as_they_are():
    assert not fused_layers(load(gradient_checkpointing=True))


def test_cudas_head_has_float32_logits_and_a_16_bit_gradient():
    rows, weight = (torch.empty(count, 8, dtype=torch.bfloat16, device="meta") for count in (3, 50))
    logits = Unrounded.apply(rows.requires_grad_(), weight)
    (grad,) = torch.autograd.grad(logits.sum(), rows)
    assert (logits.shape, logits.dtype, grad.shape, grad.dtype) == ((3, 50), torch.float32, (3, 8), torch.bfloat16)
