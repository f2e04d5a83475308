"""A mode in which CPU tensors claim to be on CUDA, so that faults of placement and syncs show without a GPU."""

from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch.nn.attention import varlen
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("cuda", 0)
_CLAIMS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_WAITS = {"item", "tolist", "cpu", "nonzero", "unique", "equal", "__bool__", "__int__", "__float__", "__index__"}
_MAY_MIX = {"to", "copy_", "backward", "_has_compatible_shallow_copy_type"}


def _is_gpu(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def _placed(tensor):
    """The mark is on the storage, so views, parameters and `.data` all share it."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _place(tensor):
    tensor.untyped_storage().on_gpu = True


class PretendCuda(TorchFunctionMode):
    """It refuses mixed devices, and counts the host's waits and the shapes of attention. Backward passes go unseen."""

    def __init__(self):
        super().__init__()
        self.syncs, self.shapes, self.cudnn_calls = 0, Counter(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if name == "__get__":
            claim = getattr(function.__self__, "__name__", "")
            value = _CLAIMS[claim] if claim in _CLAIMS and _placed(args[0]) else function(*args)
            if claim == "grad" and value is not None and _placed(args[0]):
                _place(value)
            return value
        if name in ("__set__", "untyped_storage", "device", "_parse_to"):
            return function(*args, **kwargs)
        placed = list(map(_placed, tensors))
        if any(placed):
            self._inspect(name, args, tensors, placed)
        named = [
            leaf for leaf in (*args[1:] * (name == "to"), kwargs.get("device")) if isinstance(leaf, str | torch.device)
        ]
        to_gpu = _is_gpu(named[0]) if named else any(placed) and name != "cpu"
        if named:
            args, kwargs = tree_map(lambda leaf: "cpu" if _is_gpu(leaf) else leaf, (args, kwargs))
        if name == "mm" and "out_dtype" in kwargs and all(placed):  # which torch has for CUDA alone
            assert args[0].dtype == args[1].dtype == torch.bfloat16
            args, kwargs = [operand.to(kwargs["out_dtype"]) for operand in args], {}
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and to_gpu != placed[0]:
            result = result.clone()
        if name != "copy_" and to_gpu:
            for leaf in tree_leaves(result):
                if isinstance(leaf, torch.Tensor):
                    _place(leaf)
        return result

    def _inspect(self, name, args, tensors, placed):
        if name in ("__getitem__", "__setitem__"):
            if not placed[0]:
                raise RuntimeError("a CPU tensor is indexed by a CUDA one")
            self.syncs += any(tensor.dtype == torch.bool for tensor in tensors[1:])
        elif name in ("numpy", "__array__"):
            raise TypeError("a CUDA tensor has no NumPy view")
        elif name not in _MAY_MIX and any(t.dim() and not there for t, there in zip(tensors, placed, strict=True)):
            raise RuntimeError(f"{name} mixes CPU and CUDA tensors")
        self.syncs += name in _WAITS
        if name == "scaled_dot_product_attention":
            self.shapes[args[0].shape, args[1].shape] += 1
            self.cudnn_calls += torch.backends.cuda.cudnn_sdp_enabled()


def spelt_out_varlen(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale, window_size, enable_gqa=False):
    """What torch documents for `varlen_attn`, with flash attention's mask, which is aligned to the last key."""
    assert cu_seq_q.dtype == cu_seq_k.dtype == torch.int32 and query.dtype == key.dtype == value.dtype
    assert (enable_gqa or query.shape[1] == key.shape[1]) and window_size[1] == 0
    with torch._C.DisableTorchFunction():  # this stands for one kernel
        outputs = []
        for (q0, q1), (k0, k1) in zip(pairwise(cu_seq_q.tolist()), pairwise(cu_seq_k.tolist()), strict=True):
            assert q1 - q0 <= max_q and k1 - k0 <= max_k
            behind = torch.arange(k1 - k0 - (q1 - q0), k1 - k0)[:, None] - torch.arange(k1 - k0)
            visible = (behind >= 0) & ((behind <= window_size[0]) | (window_size[0] < 0))
            q, k, v = (tensor.transpose(0, 1)[None] for tensor in (query[q0:q1], key[k0:k1], value[k0:k1]))
            output = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, scale=scale, enable_gqa=True)
            outputs.append(output[0].transpose(0, 1))
        joined = torch.cat(outputs)
        joined.untyped_storage().on_gpu = _placed(query)
        return joined


@contextmanager
def pretend_cuda(monkeypatch, free_gib=4.0):
    monkeypatch.setattr("selfplay.lm.loading.device_named", lambda name: GPU)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (int(free_gib * 2**30), 80 * 2**30))
    monkeypatch.setattr(varlen, "varlen_attn", spelt_out_varlen)
    # A backward pass runs outside the mode, so what it would compute again is kept instead.
    monkeypatch.setattr("selfplay.lm.attention.varlen.checkpoint", lambda call, *args, **_: call(*args))
    torch.backends.cuda.enable_cudnn_sdp(True)
    with PretendCuda() as mode:
        yield mode
