"""A frozen `transformers` model, with forward passes over a prefix tree, a batch of rows or a single row."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from inspect import signature
from threading import RLock
from typing import Any, NamedTuple

import torch

from selfplay.config.sections import CPU_ACTIVATIONS_MB, CPU_CACHE_MB, ModelConfig
from selfplay.core.episode import Ids
from selfplay.lm.attention.interface import TreeBatch
from selfplay.lm.attention.plans import TREE_ATTENTION, Kernel, KVStore
from selfplay.lm.chat import ChatEncoder, stop_tokens_of
from selfplay.lm.head import Logits, vocabulary_masks
from selfplay.lm.hub import cached_revision, name_or_path
from selfplay.lm.kernels.heads import Bfloat16Head, Float32Head, shrink_embeddings
from selfplay.lm.kernels.linear import Product
from selfplay.lm.lora.layers import LoraLayers
from selfplay.lm.lora.naming import LayerNames
from selfplay.lm.tree import Segment
from selfplay.support.errors import ContextOverflow

_ACTIVATIONS_PER_HIDDEN_UNIT = 28  # saved for the backward pass, per layer and token
_BFLOAT16_CHUNK_TOKENS = 1024  # on a CPU, where these take less memory than 768 in float32
_CACHE_SHARE, _MIN_CACHE_MB = 0.4, 256  # the rest is for adapters, optimizer states and a second model


class CacheSupport(NamedTuple):
    """What batched rows can do on top of the model's own cache. Each field needs those before it."""

    decode: bool = False  # add one token
    prefill: bool = False  # add many tokens in one pass
    gradients: bool = False  # backpropagate through the cache


class LanguageModel:
    def __init__(
        self, network: Any, tokenizer: Any, config: ModelConfig, device: torch.device, sharded: bool, pack: bool
    ) -> None:
        """The network need not be on `device` yet. `probes.choose_path` sets `kernel` or `cache_support`."""
        self.network = network.requires_grad_(False).eval()
        self.config = config
        self.revision = cached_revision(config)
        self.name_or_path = name_or_path(config)
        self.layer_names: LayerNames = {}
        """The layers' names in a saved adapter."""
        self.kernel: Kernel | None = None
        """The attention kernel, if the model runs on the prefix tree."""
        self.cache_support: CacheSupport | None = None
        """Set if the model runs batched rows. With neither this nor a kernel, it runs one row at a time."""
        self.summary = ""
        """Which path it takes and why, in one line."""
        self.chat = ChatEncoder(tokenizer, config, stop_tokens_of(network.generation_config))
        self.device = device
        self.dtype: torch.dtype = network.dtype
        """That of its hidden states, keys and values."""
        self.precision = self.dtype
        """That of its matrix products."""
        self.lora = LoraLayers(network, pack and not sharded, sharded, config.lora_targets)
        self.chunk_tokens = config.chunk_tokens or (768 if self.device.type == "cpu" else 2048)
        self.activations_mb = 0.0
        """The budget for reusing sampling's activations. Checkpointing and ZeRO-3 must rerun every layer."""
        if not (sharded or config.gradient_checkpointing):
            default = CPU_ACTIVATIONS_MB if self.device.type == "cpu" else 0
            self.activations_mb = default if config.activations_mb is None else config.activations_mb
        self.context_length: int | None = _context_length(network.config.get_text_config())
        self._head = network.get_output_embeddings()
        self.width: int = self._head.weight.shape[1]
        self._whole_head: Callable[[torch.Tensor], torch.Tensor] = (
            Product(self._head, pack) if network.dtype == torch.float32 else Float32Head(self._head)
        )
        self.logit_scale: float = 1.0
        self.logit_cap: float | None = None
        self.masks = vocabulary_masks(self.chat, self._head.weight.shape[0], self.device)
        self.cache_share = 1.0
        """Its part of a GPU's default cache budget, which the bases of a run divide among them."""
        self.tokens_computed = 0
        self.run_pass: Callable[[Callable[[], torch.Tensor]], torch.Tensor] = lambda run: run()
        """Wraps every forward pass, so that ZeRO-3 can keep the ranks in step."""
        self.in_use = RLock()
        """Hold this to activate an adapter, since sampling and the update may overlap."""
        self._default_attention = network.config._attn_implementation
        self._arguments = signature(network.forward).parameters

    def use_bfloat16_products(self) -> None:
        self.lora.use_bfloat16()
        shrink_embeddings(self.network)
        self._whole_head, self.precision = Bfloat16Head(self._head), torch.bfloat16
        self.chunk_tokens = self.config.chunk_tokens or _BFLOAT16_CHUNK_TOKENS
        self.summary += ". Its products are in bfloat16"
        if self.kernel == "tiled":
            self.kernel = "rounded"

    def serves(self, config: ModelConfig) -> bool:
        """Say whether `config` asks for this model, perhaps by its commit."""
        by_commit = self.config.model_copy(update={"revision": self.revision})
        return config.loads_like(self.config) or config.loads_like(by_commit)

    @cached_property
    def cache_mb(self) -> float:
        """The KV cache's budget: by default on CUDA, a share of the memory that a training chunk leaves free."""
        if self.config.cache_mb is not None or self.device.type != "cuda":
            return self.config.cache_mb or CPU_CACHE_MB
        torch.cuda.empty_cache()
        layers = self.network.config.get_text_config().num_hidden_layers
        activations = _ACTIVATIONS_PER_HIDDEN_UNIT * layers * self.width * self.dtype.itemsize
        logits = 2 * torch.float32.itemsize * self._head.weight.shape[0]
        spare = torch.cuda.mem_get_info(self.device)[0] - self.chunk_tokens * (activations + logits)
        return max(_MIN_CACHE_MB, _CACHE_SHARE * self.cache_share * spare / 2**20)

    def overflow(self, prompt: Ids, reply_tokens: int) -> str | None:
        """Say why a prompt and its reply do not fit the context, or return None if they do."""
        if not self.context_length or len(prompt) + reply_tokens <= self.context_length:
            return None
        return (
            f"a prompt of {len(prompt):,} tokens and a reply of up to {reply_tokens:,} exceed the context of "
            f"{self.config.name} ({self.context_length:,} tokens). Shorten the prompt or lower max_tokens."
        )

    def check_fits(self, prompt: Ids, reply_tokens: int) -> None:
        self.check_all_fit([(prompt, reply_tokens)])

    def check_all_fit(self, requests: Iterable[tuple[Ids, int]]) -> None:
        problems = enumerate(self.overflow(prompt, reply_tokens) for prompt, reply_tokens in requests)
        overlong = {index: problem for index, problem in problems if problem}
        if overlong:
            raise ContextOverflow(overlong)

    def tree_pass(
        self, tokens: Sequence[int], segments: Sequence[Segment], store: KVStore
    ) -> tuple[torch.Tensor, TreeBatch]:
        """Return the last hidden state of each token of a tree batch, under the active adapter."""
        assert self.kernel is not None
        positions = [position for length, path in segments for position in range(len(path) - length, len(path))]
        ids, position_ids = torch.tensor([tokens, positions], device=self.device).split(1)
        # Without a padding mask, a model takes every jump in position for the start of another sequence.
        mask = torch.ones_like(ids, dtype=torch.bool)
        inputs = {"input_ids": ids, "position_ids": position_ids, "attention_mask": mask}
        batch = TreeBatch(segments, position_ids[0], self.kernel, store)

        def run() -> torch.Tensor:
            with batch.running():
                return self._last_hidden_states(TREE_ATTENTION, inputs)

        return self.run_pass(run)[0], batch

    def row_pass(self, ids: torch.Tensor, cache: Any = None, **inputs: torch.Tensor) -> torch.Tensor:
        """Return the last hidden states, shaped (rows, tokens, width). Updates `cache` in place."""
        kwargs: dict[str, Any] = {name: value for name, value in inputs.items() if name in self._arguments}
        if cache is not None:
            name = next((name for name in ("cache", "cache_params") if name in self._arguments), "past_key_values")
            kwargs |= {name: cache, "use_cache": True}
        return self.run_pass(lambda: self._last_hidden_states(self._default_attention, kwargs | {"input_ids": ids}))

    def logits_from(self, hidden: torch.Tensor) -> Logits:
        """Return a function that computes only the requested rows and columns of the logits."""

        def products(rows: Sequence[int], tokens: torch.Tensor | None) -> torch.Tensor:
            if tokens is None:
                return self._whole_head(hidden[list(rows)])
            # In bfloat16 a large logit is rounded by up to a sixteenth, which would show in every ratio.
            bias = None if self._head.bias is None else self._head.bias[tokens].float()
            return torch.nn.functional.linear(hidden[list(rows)].float(), self._head.weight[tokens].float(), bias)

        def logits(rows: Sequence[int], tokens: torch.Tensor | None) -> torch.Tensor:
            values, scale, cap = products(rows, tokens), self.logit_scale, self.logit_cap
            if cap:
                return (values.float() * (scale / cap)).tanh() * cap
            return values if scale == 1 else values.float() * scale

        return logits

    def plain_logits(self, row: Ids, positions: Sequence[int]) -> Logits:
        return self.plain_pass(row, positions)[1]

    def plain_pass(self, row: Ids, positions: Sequence[int]) -> tuple[torch.Tensor, Logits]:
        """Run the unmodified model on one row, as the reference. Return hidden states and logits."""
        kept = torch.tensor(positions, device=self.device)
        inputs = {"input_ids": torch.tensor([row], device=self.device), "logits_to_keep": kept}
        captured: list[torch.Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, arguments: captured.append(arguments[0][0])):
            values = self.run_pass(lambda: self._forward(self._default_attention, inputs)[0][0])
        hidden = captured[-1]
        if len(values) != len(kept):  # a model that ignores `logits_to_keep`
            hidden, values = hidden[kept], values[kept]
        return hidden, lambda rows, tokens: values[list(rows)] if tokens is None else values[list(rows)][:, tokens]

    def _last_hidden_states(self, attention: str, inputs: dict[str, Any]) -> torch.Tensor:
        """Run the whole model, since some transform the decoder's output, but give the LM head no tokens."""
        captured: list[torch.Tensor] = []

        def capture(_: Any, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
            captured.append(arguments[0])
            return arguments[0][:, :0]

        with self._head.register_forward_pre_hook(capture):
            self._forward(attention, inputs)
        return captured[-1]

    def _forward(self, attention: str, inputs: dict[str, Any]) -> Any:
        if self.network.config._attn_implementation != attention:
            self.network.config._attn_implementation = attention
        self.tokens_computed += inputs["input_ids"].numel()
        return self.network(**{"use_cache": False} | inputs)

    def checkpoint_layers(self, on: bool) -> None:
        """Switch gradient checkpointing. Only the layers enter training mode, since their children would add noise."""
        for module in self.network.modules() if self.config.gradient_checkpointing else ():
            if getattr(module, "gradient_checkpointing", False):
                module.training = on


def _context_length(config: Any) -> int | None:
    """LongRoPE rescales all earlier keys past its original length, which would invalidate cached prefixes."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and rope["short_factor"] != rope["long_factor"]:
        return rope["original_max_position_embeddings"]
    return getattr(config, "max_position_embeddings", None)
