"""One frozen stock model, run either over a piece of a prefix tree or one plain row at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from selfplay.config import ModelConfig
from selfplay.core.episode import Ids
from selfplay.core.errors import SelfplayError
from selfplay.lm.attention import TREE_ATTENTION, Kernel, Store, make_plan
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.head import Logits, free_masks
from selfplay.lm.hub import cached_revision
from selfplay.lm.linear import Product, packing_pays
from selfplay.lm.lora import LoraLayers
from selfplay.lm.tree import Segment


class LanguageModel:
    def __init__(
        self, network: Any, tokenizer: Any, config: ModelConfig, kernel: Kernel | None, sharded: bool = False
    ) -> None:
        self.network = network.requires_grad_(False).eval()
        self.config = config
        self.revision = cached_revision(config)
        self.kernel = kernel
        """None means the plain path."""
        self.chat = ChatEncoder(tokenizer)
        pack = packing_pays(network)
        self.lora = LoraLayers(network, pack and not sharded, sharded)
        self.device: torch.device = network.device
        self.chunk_tokens = config.chunk_tokens or (768 if self.device.type == "cpu" else 2048)
        self.context_length: int | None = getattr(network.config.get_text_config(), "max_position_embeddings", None)
        self._head = network.get_output_embeddings()
        self.width: int = self._head.weight.shape[1]
        self._whole_head = Product(self._head, pack)
        self.masks = free_masks(self.chat, self._head.weight.shape[0], self.device)
        self.tokens_computed = 0
        self.run_pass: Callable[[Callable[[], torch.Tensor]], torch.Tensor] = lambda run: run()
        """Every pass through the layers goes through this, so that ZeRO-3 can keep ranks in step."""
        self._stock_attention = network.config._attn_implementation

    def check_fits(self, prompt: Ids, reply_tokens: int) -> None:
        if self.context_length and len(prompt) + reply_tokens > self.context_length:
            raise SelfplayError(
                f"a prompt of {len(prompt):,} tokens and a reply of up to {reply_tokens:,} exceed the context of "
                f"{self.config.name} ({self.context_length:,} tokens). Use a shorter view or another model."
            )

    def hidden(self, tokens: Sequence[int], segments: Sequence[Segment], store: Store) -> torch.Tensor:
        """The last hidden state of each token of a piece of a tree, under the active adapter."""
        assert self.kernel is not None
        positions = [position for length, path in segments for position in range(len(path) - length, len(path))]
        ids, position_ids = torch.tensor([tokens, positions], device=self.device).split(1)
        tree = make_plan(segments, self.kernel, self.device, self.network.dtype), store
        inputs = {"input_ids": ids, "position_ids": position_ids, "tree": tree}
        return self._run(self.network.base_model, TREE_ATTENTION, inputs)

    def logits_from(self, hidden: torch.Tensor) -> Logits:
        """Only the rows and the tokens that are asked for are ever multiplied out."""

        def logits(rows: Sequence[int], tokens: torch.Tensor | None) -> torch.Tensor:
            if tokens is None:
                return self._whole_head(hidden[list(rows)])
            # In bfloat16 a large logit is rounded by up to a sixteenth, which would show in every ratio.
            bias = None if self._head.bias is None else self._head.bias[tokens].float()
            return torch.nn.functional.linear(hidden[list(rows)].float(), self._head.weight[tokens].float(), bias)

        return logits

    def plain_logits(self, row: Ids, positions: Sequence[int]) -> Logits:
        return self.plain_pass(row, positions)[1]

    def plain_pass(self, row: Ids, positions: Sequence[int]) -> tuple[torch.Tensor, Logits]:
        """The model's own forward pass over one row: the oracle, and the fallback. Also the last hidden states."""
        kept = torch.tensor(positions, device=self.device)
        inputs = {"input_ids": torch.tensor([row], device=self.device), "logits_to_keep": kept}
        seen: list[torch.Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0][0])):
            values = self._run(self.network, self._stock_attention, inputs)
        hidden = seen[-1]
        if len(values) != len(kept):  # a model that ignores `logits_to_keep`
            hidden, values = hidden[kept], values[kept]
        return hidden, lambda rows, tokens: values[list(rows)] if tokens is None else values[list(rows)][:, tokens]

    def _run(self, module: Any, attention: str, inputs: dict[str, Any]) -> torch.Tensor:
        def run() -> torch.Tensor:
            if self.network.config._attn_implementation != attention:
                self.network.config._attn_implementation = attention
            self.tokens_computed += inputs["input_ids"].numel()
            return module(**inputs, use_cache=False)[0][0]

        return self.run_pass(run)
