"""Picks the fastest way to run a model whose logits match those of its unmodified forward pass."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from selfplay.core.episode import Ids
from selfplay.lm.attention.plans import Kernel, UnsupportedModel
from selfplay.lm.batched.rows import run_uncached
from selfplay.lm.batched.states import extend_rows, pad_right
from selfplay.lm.kernels.fused import fuse_blocks
from selfplay.lm.kernels.layer import fuse_layers
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.model import CacheSupport, LanguageModel
from selfplay.lm.tree import PrefixTree, segments_of
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)

_FUSED = {"flash": "flash-attn", "native": "torch's variable-length attention"}
_TREE_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "moe", "mlp"}
_SMALL, _HUGE = 2.0**-10, 2.0**40
_SCAN_TOKENS = 32
_CACHE_USE = (
    "slowly, since its cache cannot be shared out among them",
    "with its own cache within a reply",
    "sharing prefixes in sampling",
    "sharing prefixes in sampling and training",
)


def choose_path(model: LanguageModel, sharded: bool, kernels: Sequence[Kernel]) -> None:
    """Choose between the prefix tree, batched rows and the plain path, or refuse the model with the cause."""
    name, wanted = model.config.name, model.config.attention
    if wanted == "plain":
        model.summary = f"{name} runs on the slow plain path: model.attention=plain"
        return
    probe = _Probe(model)
    reason = "model.attention=rows" if wanted == "rows" else _unsupported_layers(model.network)
    reason = reason or _choose_kernel(model, probe, kernels)
    if not reason:
        model.summary = f"{name} runs on the prefix tree ({model.kernel}): only attention joins its tokens"
        if (model.device.type, model.dtype) == ("cpu", torch.float32) and not sharded:
            _fuse(fuse_blocks, model, probe)
        if not (sharded or model.config.gradient_checkpointing):  # which both hook into a layer's own forward
            _fuse(fuse_layers, model, probe)
        return
    model.kernel = None
    _shorten_scans(model)
    if cause := _error_of(probe.rows):
        raise SelfplayError(
            f"'{name}' can run neither on the prefix tree ({reason}) nor in batched rows ({cause}). "
            "If it is a causal language model, model.attention=plain runs it slowly."
        )
    decode = not _error_of(lambda: probe.states(1))
    prefill = decode and not _error_of(lambda: probe.states(3))
    # Checkpointing drops the cache, and ZeRO-3 needs each forward pass to have a backward pass of its own.
    gradients = prefill and not (sharded or model.config.gradient_checkpointing or _error_of(probe.gradients))
    model.cache_support = CacheSupport(decode, prefill, gradients)
    model.summary = f"{name} runs in batched rows, {_CACHE_USE[sum(model.cache_support)]}: {reason}"


def _choose_kernel(model: LanguageModel, probe: "_Probe", kernels: Sequence[Kernel]) -> str | None:
    """Set the first kernel that reproduces the model, or return why none does.

    If a fused kernel fails and the portable one works, the installation is at fault.
    """
    broken: dict[Kernel, str] = {}
    portable: list[Kernel] = ["varlen"] if kernels[-1] in _FUSED else []
    for kernel in (*kernels, *portable):
        model.kernel = kernel
        if cause := _error_of(probe.tree):
            broken[kernel] = cause
            continue
        for name, cause in broken.items():
            problem = f"{_FUSED[name]} does not work here: {cause}"
            if kernel not in kernels:
                raise SelfplayError(f"model.attention={name}: {problem}. model.attention=auto runs without it")
            log.warning("warning: %s. Attention uses the %s kernel instead", problem, kernel)
        return None
    return cause


def _fuse(fuse: Callable[[nn.Module], list[nn.Module]], model: LanguageModel, probe: "_Probe") -> None:
    """Fuse modules, and undo it if the logits change: the model may call them in another way."""
    fused = fuse(model.network)
    if fused and _error_of(probe.tree):
        for module in fused:
            del module.forward


def _unsupported_layers(network: Any) -> str | None:
    """Name layers that a short probe could miss: sparse attention, or a state whose effect is within rounding."""
    if others := set(getattr(network.config.get_text_config(), "layer_types", None) or ()) - _TREE_LAYERS:
        return f"it has {' and '.join(sorted(others))} layers"
    if any(isinstance(module, nn.Conv1d) for module in network.get_decoder().modules()):
        return "it has convolutions over its tokens"
    return None


def _shorten_scans(model: LanguageModel) -> None:
    """Mamba-2 pads each pass to whole blocks, at a cost of their size squared. The size changes only rounding."""
    for module in model.network.modules():
        if hasattr(module, "A_log") and isinstance(getattr(module, "chunk_size", None), int):
            module.chunk_size = min(module.chunk_size, _SCAN_TOKENS * (1 if model.device.type == "cpu" else 2))


def _error_of(trial: Callable[[], None]) -> str | None:
    try:
        trial()
    except (SelfplayError, torch.OutOfMemoryError):
        raise
    except UnsupportedModel as error:
        return str(error)
    except (ImportError, OSError) as error:
        return f"it cannot be loaded ({error!r:.200})"
    except Exception as error:  # a model's code fails in any way on what it was not written for
        return f"its code does not take the call ({error!r:.120})"
    return None


class _Probe:
    """Two rows with a shared prefix. Each method raises if its path differs from the unmodified forward pass."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        prefix = model.chat.text("1, 2, 3, 4, 5: the tree")
        ends = map(model.chat.text, (" has one branch here.", " grows 2 more, over there"))
        self._prefix, self._rows = prefix, sorted(prefix + end for end in ends)
        self._exact = model.dtype == torch.float32 and not model.config.four_bit
        if cause := _error_of(self._measure_logit_scaling):
            raise SelfplayError(f"'{model.config.name}' does not run as a causal language model: {cause}")

    @torch.no_grad()
    def _measure_logit_scaling(self) -> None:
        """Replace the LM head's output with known values, to see how the model scales and soft-caps logits."""
        model = self._model

        def inject(_: Any, __: Any, logits: torch.Tensor) -> torch.Tensor:
            values = torch.zeros_like(logits, dtype=torch.float32)
            values[..., :3] = values.new_tensor([_SMALL, _HUGE, 2 * _HUGE])
            return values

        with model.network.get_output_embeddings().register_forward_hook(inject):
            small, huge, twice = model.plain_logits(self._prefix, [0])([0], None)[0, :3].tolist()
        model.logit_scale, model.logit_cap = small / _SMALL, huge if huge == twice else None
        self._reference = {row: self._plain_logits(row) for row in self._rows}

    def _plain_logits(self, row: Ids) -> torch.Tensor:
        return self._model.plain_logits(row, range(len(row)))(range(len(row)), None).float()

    def _compare(self, row: Ids, hidden: torch.Tensor, start: int = 0) -> None:
        reference = self._reference[row][start : start + len(hidden)]
        ours = self._model.logits_from(hidden)(range(len(hidden)), None).float()[:, : reference.shape[1]]
        gaps = (ours - reference).norm(dim=1) / reference.norm(dim=1).clamp(min=1e-9)
        # In 16 bits, rounding can send the odd token to another expert.
        gap, tolerance = (gaps.mean(), 2e-4) if self._exact else (gaps.median(), 0.05)
        if not gap <= tolerance:
            raise UnsupportedModel(f"its logits differ by {gap:.2%} on a probe")

    @torch.no_grad()
    def tree(self) -> None:
        model, tree, row = self._model, PrefixTree(self._rows), self._rows[1]
        if not model.network.get_decoder()._can_set_attn_implementation():
            raise UnsupportedModel("it does not use the attention interface")
        hidden, batch = model.tree_pass(tree.tokens, segments_of(tree.depths), lambda _, keys, values: (keys, values))
        if not batch.calls:
            raise UnsupportedModel("it does not use the attention interface")
        if model.config.gradient_checkpointing and max(batch.calls.values()) > 1:
            raise UnsupportedModel("its layers attend several times, which gradient checkpointing would mix up")
        self._compare(row, hidden[tree.paths[row].tolist()])

    @torch.no_grad()
    def rows(self) -> None:
        """Check that the model is causal: a truncated row must give the same logits as the whole one."""
        first, second = self._rows
        cut = first[: len(self._prefix) + 1]
        self._compare(first, self._model.row_pass(pad_right([cut, second], self._model.device))[0, : len(cut)])

    @torch.no_grad()
    def states(self, tokens: int) -> None:
        """Batch cached rows of different lengths, and extend them by `tokens` tokens and then by one."""
        model, starts = self._model, [len(self._prefix) - 1, len(self._prefix) + 1]
        cached = [(extend_rows(model, [], [row[:start]])[1], 0) for row, start in zip(self._rows, starts, strict=True)]
        for count in (tokens, 1):
            contexts = [row[: start + count] for row, start in zip(self._rows, starts, strict=True)]
            hidden, states = extend_rows(model, cached, contexts)
            for row, start, part in zip(self._rows, starts, hidden, strict=True):
                self._compare(row, part, start)
            cached, starts = [(states, 0), (states, 1)], [start + count for start in starts]

    @torch.enable_grad()
    def gradients(self) -> None:
        """Check that gradients flow through the cache, which some kernels prevent."""
        model, row = self._model, self._rows[0][: len(self._prefix) + 2]
        adapter = model.lora.new_adapter(1, 1, seed=0)

        def gradient(hidden_state: Callable[[], torch.Tensor]) -> torch.Tensor:
            weights = adapter.flat().requires_grad_()
            model.lora.activate(adapter.with_weights(weights))
            try:
                return torch.autograd.grad(hidden_state()[::2].float().sum(), weights)[0]
            finally:
                model.lora.activate(NO_ADAPTER)

        whole = gradient(lambda: run_uncached(model, [row])[0])
        forked = gradient(lambda: extend_rows(model, [(extend_rows(model, [], [self._prefix])[1], 0)], [row])[0][0, -1])
        if not (forked - whole).norm() <= (1e-3 if self._exact else 0.1) * whole.norm():
            raise UnsupportedModel("its cache loses gradients")
