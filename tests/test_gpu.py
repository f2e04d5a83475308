"""Parity on a CUDA device, against the plain path in float32. `make gpu` runs these."""

import os

import pytest
import torch
from helpers import (
    branching_traces,
    gradient,
    load,
    random_adapter,
    relative_error,
    sampler_for,
    smoke,
    training_logprobs,
)
from transformers.utils import is_flash_attn_2_available

DEVICE = os.environ.get("SELFPLAY_TEST_DEVICE", "cuda" if torch.cuda.is_available() else "")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not DEVICE, reason="needs a CUDA device"),
    pytest.mark.usefixtures("bfloat16_throughout"),
]
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="has no kernel for a CPU")
needs_flash = pytest.mark.skipif(not is_flash_attn_2_available(), reason="needs flash-attn")


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "mistral", "gemma2"])
@pytest.mark.parametrize(
    ("attention", "dtype", "tolerance"),
    [
        pytest.param("native", "bfloat16", 0.1, marks=needs_cuda),
        pytest.param("flash", "bfloat16", 0.1, marks=needs_flash),
        ("varlen", "bfloat16", 0.1),
        ("varlen", "float32", 1e-3),
        ("tiled", "float32", 1e-3),
    ],
)
def test_the_tree_agrees_with_the_plain_path(model_folder, architecture, attention, dtype, tolerance, request):
    folder = model_folder(architecture, sliding_window=100)
    tree = load(folder, device=DEVICE, dtype=dtype, attention=attention, chunk_tokens=300)
    plain = load(folder, device=DEVICE, dtype="float32", attention="plain")
    adapter, traces = random_adapter(tree), branching_traces(0, longest=300)
    assert tree.kernel == attention

    expected = training_logprobs(plain, adapter, traces)
    cached = torch.tensor([value for values in sampler_for(tree).score(adapter, traces) for value in values])
    errors = {
        "sampler_error": float((cached - expected).abs().mean()),
        "trainer_error": float((training_logprobs(tree, adapter, traces) - expected).abs().mean()),
        "gradient_error": float(relative_error(gradient(tree, adapter, traces), gradient(plain, adapter, traces))),
    }
    request.node.user_properties += errors.items()  # for the report of `make gpu`
    assert all(error < tolerance for error in errors.values()), errors


def test_a_run_trains_and_continues(tmp_path):
    for rounds in (1, 2):
        run = smoke(tmp_path, f"model.device={DEVICE}", "env.view=transcript", f"rounds={rounds}")
    gaps = [row["logprob_gap"] for row in run.metrics if "logprob_gap" in row]
    assert len(gaps) == 8
    assert max(gaps) < 0.1
