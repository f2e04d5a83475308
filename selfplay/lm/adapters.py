"""LoRA adapters as plain values, and their folders in PEFT's format."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

import torch
from peft import LoraConfig
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from selfplay.core.errors import SelfplayError

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_PICKLED_FILE = "adapter_model.bin"
_PREFIX = "base_model.model."
_UNSUPPORTED = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "alora_invocation_tokens")

Factors = tuple[torch.Tensor, torch.Tensor]


def save_tensors(tensors: Mapping[str, torch.Tensor], file: Path) -> None:
    """Written by Python, so that a full disk is an OSError like any other."""
    file.write_bytes(save({name: tensor.cpu().clone() for name, tensor in tensors.items()}, {"format": "pt"}))


def _read_tensors(folder: Path) -> dict[str, torch.Tensor]:
    pickled = folder / _PICKLED_FILE
    if (folder / WEIGHTS_FILE).exists() or not pickled.exists():
        return load_file(folder / WEIGHTS_FILE)
    try:
        return dict(torch.load(pickled, map_location="cpu", weights_only=True))
    except Exception:  # a torn archive and a refused pickle each raise several kinds
        raise SelfplayError(f"{pickled} is damaged, or holds more than weights; no other pickle is loaded") from None


@dataclass(frozen=True, eq=False)
class Adapter:
    """The A and B matrices of each adapted layer, never changed in place: an update makes a new adapter."""

    factors: Mapping[str, Factors]
    alpha: float

    @property
    def rank(self) -> int:
        return next(iter(self.factors.values()))[0].shape[0] if self.factors else 1

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [tensor for pair in self.factors.values() for tensor in pair]

    @cached_property
    def version(self) -> str:
        """A digest of the weights, so that nothing cached under it can be stale."""
        digest = blake2b(repr(float(self.alpha)).encode(), digest_size=8)
        for name in sorted(self.factors):
            for tensor in self.factors[name]:
                digest.update(tensor.cpu().numpy().data)
        return digest.hexdigest()

    def flat(self) -> torch.Tensor:
        return torch.cat([tensor.flatten() for tensor in self.tensors])

    def with_weights(self, flat: torch.Tensor) -> "Adapter":
        """An adapter of the same shape, whose tensors are views of `flat`."""
        like = self.tensors
        views = (part.view_as(old) for part, old in zip(flat.split([t.numel() for t in like]), like, strict=True))
        return Adapter({name: (next(views), next(views)) for name in self.factors}, self.alpha)

    def to(self, device: torch.device) -> "Adapter":
        return Adapter({name: (a.to(device), b.to(device)) for name, (a, b) in self.factors.items()}, self.alpha)

    def save(self, folder: Path, base_model: str, revision: str | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {
            f"{_PREFIX}{name}.lora_{letter}.weight": tensor.contiguous()
            for name, pair in self.factors.items()
            for letter, tensor in zip("AB", pair, strict=True)
        }
        save_tensors(tensors, folder / WEIGHTS_FILE)
        LoraConfig(
            r=self.rank,
            lora_alpha=self.alpha,
            target_modules=sorted({name.rpartition(".")[2] for name in self.factors}),
            task_type="CAUSAL_LM",
            base_model_name_or_path=base_model,
            revision=revision,
        ).save_pretrained(str(folder))

    @classmethod
    def load(cls, folder: Path) -> "Adapter":
        try:
            config = json.loads((folder / CONFIG_FILE).read_text(encoding="utf-8-sig"))
            tensors = _read_tensors(folder)
            extras = [key for key in _UNSUPPORTED if config.get(key)]
            extras += [key for key in tensors if not key.endswith((".lora_A.weight", ".lora_B.weight"))][:1]
            if config["peft_type"] != "LORA" or extras:
                raise SelfplayError(f"{folder} is not a plain LoRA adapter: {', '.join(extras) or config['peft_type']}")
            names = [key.removesuffix(".lora_A.weight") for key in tensors if key.endswith(".lora_A.weight")]
            factors = {
                name.removeprefix(_PREFIX): (
                    tensors[f"{name}.lora_A.weight"].float(),
                    tensors[f"{name}.lora_B.weight"].float(),
                )
                for name in names
            }
            return cls(factors, config["lora_alpha"] * (math.sqrt(config["r"]) if config.get("use_rslora") else 1))
        except (OSError, ValueError, KeyError, AttributeError, SafetensorError) as error:
            raise SelfplayError(f"cannot read the adapter in {folder}: {error!r}") from None


NO_ADAPTER = Adapter({}, 1.0)
