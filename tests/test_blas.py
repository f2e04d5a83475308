import pytest
import torch

from selfplay.lm.kernels import blas
from selfplay.lm.kernels.linear import Product


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 37])
def test_both_libraries_multiply_views_and_transposes(monkeypatch, onednn, rows):
    monkeypatch.setattr(blas, "prefers_onednn", lambda: onednn)
    monkeypatch.setattr(blas, "LEAST_MULTIPLICATIONS", 1)
    noise = torch.randn(160, 96, generator=torch.Generator().manual_seed(0))
    inputs = noise[:rows, 8:56]
    for weight in (noise[40:64, :48].contiguous(), noise[64:112].T, noise.view(-1, 48)[100:124], noise[40:64, 48:]):
        for bias in (None, noise[-1, : len(weight)]):
            expected = inputs.double() @ weight.double().T + (0 if bias is None else bias)
            torch.testing.assert_close(blas.multiply(inputs, weight, bias).double(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "avx512", "expected"), [("AMD EPYC", True, True), ("AMD EPYC", False, False), ("Intel Xeon", True, False)]
)
def test_the_library_follows_the_processor(monkeypatch, name, avx512, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name, "avx512_f": avx512})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert blas.prefers_onednn.__wrapped__() is expected


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_products_gradients_through_onednn_are_autograds(monkeypatch):
    monkeypatch.setattr(blas, "prefers_onednn", lambda: True)
    monkeypatch.setattr(blas, "LEAST_MULTIPLICATIONS", 1)
    torch.manual_seed(0)
    layer, grad = torch.nn.Linear(48, 24).requires_grad_(False), torch.randn(37, 24)
    rows, down, up = leaves = [torch.randn(shape, requires_grad=True) for shape in ((37, 48), (4, 48), (4, 24))]
    product = Product(layer, pack=False)
    product.factors = down, up
    found, expected = (torch.autograd.grad(y, leaves, grad) for y in (product(rows), layer(rows) + rows @ down.T @ up))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
