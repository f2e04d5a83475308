"""LM heads that give float32 logits from 16-bit products. bfloat16 would round a large logit by up to a sixteenth."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.functional import embedding, linear

from selfplay.lm.kernels.linear import Product

_HEAD_SLICE = 16_384
_EXACT_LOGITS = 16
_BLOCK = 64


def _largest(logits: torch.Tensor) -> torch.Tensor:
    """Return the columns of each row's largest logits. They lie in the blocks with the largest maxima."""
    rows, width = logits.shape
    if width % _BLOCK or width <= _BLOCK * _EXACT_LOGITS:
        return logits.topk(min(_EXACT_LOGITS, width), sorted=False).indices
    blocks = logits.view(rows, width // _BLOCK, _BLOCK).amax(2).topk(_EXACT_LOGITS, sorted=False).indices
    columns = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    return columns.gather(1, logits.gather(1, columns).topk(_EXACT_LOGITS, sorted=False).indices)


def shrink_embeddings(network: Any) -> None:
    """Store the embedding and the head in bfloat16, which holds their weights exactly. Both still give float32."""
    table, head = network.get_input_embeddings(), network.get_output_embeddings()
    if type(table) is torch.nn.Embedding and head.bias is None:  # a subclass would compute in its weight's type
        for module in (table, head):
            module.weight.data = module.weight.data.bfloat16()
            module.register_forward_hook(lambda _, inputs, outputs: outputs.float())
        head.forward = lambda rows: linear(rows.bfloat16(), head.weight)


class Bfloat16Head:
    """For float32 rows on a CPU: multiplies in bfloat16, then redoes the largest logits in float32."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        # An embedding that shares the head's weight may need it in float32.
        self._product = Product(SimpleNamespace(weight=layer.weight.detach(), bias=layer.bias), pack=False)
        self._product.use_bfloat16()

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        logits = self._product(rows := rows.float())
        with torch.no_grad():  # both are the same linear map, so the gradient stands
            top = _largest(logits)
            exact = torch.bmm(embedding(top, self.layer.weight).float(), rows[..., None])[..., 0]
            logits.scatter_(1, top, exact if self.layer.bias is None else exact + self.layer.bias[top])
        return logits


class Float32Head:
    """For a 16-bit head. CUDA can leave a product's sums in float32; elsewhere the weight is converted by slices."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    @cached_property
    def _cuda_has_bfloat16(self) -> bool:
        return torch.cuda.is_bf16_supported(including_emulation=False)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        weight = self.layer.weight
        if weight.is_cuda and self._cuda_has_bfloat16:
            logits = Unrounded.apply(rows.to(weight.dtype), weight)
        else:
            logits = _BySlices.apply(rows.float(), weight)
        return logits if self.layer.bias is None else logits + self.layer.bias


class Unrounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(weight)
        return torch.mm(rows, weight.T, out_dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        (weight,) = ctx.saved_tensors
        return grad.to(weight.dtype) @ weight, None


class _BySlices(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(weight)
        return torch.cat([linear(rows, part.float()) for part in weight.split(_HEAD_SLICE)], dim=1)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        pairs = zip(grad.split(_HEAD_SLICE, dim=1), ctx.saved_tensors[0].split(_HEAD_SLICE), strict=True)
        return torch.stack([part.mm(weight.float()) for part, weight in pairs]).sum(0), None
