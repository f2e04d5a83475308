"""LoRA adapters as immutable values, and reading and writing them in PEFT's format."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from peft.utils.other import get_pattern_key
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch.nn.functional import pad

from selfplay.lm.lora.naming import NO_ALIASES, LayerNames
from selfplay.lm.lora.targets import is_in_tower, plain_name
from selfplay.support.errors import SelfplayError

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_PICKLED_FILE = "adapter_model.bin"
_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(?P<layer>.+)\.lora_(?P<letter>[AB])(\.\w+)?\.weight")
_UNSUPPORTED_OPTIONS = (
    "use_dora",
    "modules_to_save",
    "lora_bias",
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "use_qalora",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
    "monteclora_config",
)
_INITS_THAT_KEEP_THE_BASE = (None, True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
"""The others, such as PiSSA, subtract the adapter's initial value from the base weights."""
_MALFORMED = (ValueError, LookupError, AttributeError, TypeError, ArithmeticError, RecursionError, re.error)

Factors = tuple[torch.Tensor, torch.Tensor]


def save_tensors(tensors: Mapping[str, torch.Tensor], file: Path) -> None:
    """Write safetensors through Python's file API, so that a full disk raises OSError."""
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
        if tensors := [tensor.flatten() for name in sorted(self.factors) for tensor in self.factors[name]]:
            digest.update(torch.cat(tensors).cpu().numpy().data)
        return digest.hexdigest()

    def flat(self) -> torch.Tensor:
        return torch.cat([tensor.flatten() for tensor in self.tensors])

    def with_weights(self, flat: torch.Tensor) -> "Adapter":
        """Return an adapter of the same shape whose tensors are views of `flat`."""
        like = self.tensors
        views = (part.view_as(old) for part, old in zip(flat.split([t.numel() for t in like]), like, strict=True))
        return Adapter({name: (next(views), next(views)) for name in self.factors}, self.alpha)

    def within(self, layout: "Adapter") -> "Adapter":
        """Embed this adapter in the newly initialised `layout`, which may have a higher rank and more layers."""
        factors, scale = dict(layout.factors), (self.alpha / self.rank) / (layout.alpha / layout.rank)
        for name, (a, b) in self.factors.items():
            a, b = _pad_rank(a, b * scale, layout.rank)
            used = a.any(dim=1)
            factors[name] = torch.where(used[:, None], a, factors[name][0]), b * used
        return Adapter(factors, layout.alpha)

    def to(self, device: torch.device) -> "Adapter":
        return Adapter({name: (a.to(device), b.to(device)) for name, (a, b) in self.factors.items()}, self.alpha)

    def save(self, folder: Path, base_model: str, revision: str | None = None, names: LayerNames = NO_ALIASES) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        saved = {alias: pair for name, pair in self.factors.items() for alias in names.get(plain_name(name), (name,))}
        tensors = {
            f"{_PREFIX}{name}.lora_{letter}.weight": tensor.contiguous()
            for name, pair in saved.items()
            for letter, tensor in zip("AB", pair, strict=True)
        }
        # PEFT matches the ends of names, and a tower's may end as the decoder's do.
        suffixes = tuple(f".{name}" for name in saved)
        tower_layers = [whole for whole, *_ in names.values() if is_in_tower(whole) and whole.endswith(suffixes)]
        save_tensors(tensors, folder / WEIGHTS_FILE)
        LoraConfig(
            r=self.rank,
            lora_alpha=self.alpha,
            target_modules=list(saved),  # a bare name such as up_proj may also be an expert's or a tower's
            exclude_modules=tower_layers or None,
            task_type="CAUSAL_LM",
            base_model_name_or_path=base_model,
            revision=revision,
        ).save_pretrained(str(folder))

    @classmethod
    def load(cls, folder: Path) -> "Adapter":
        try:
            config = json.loads((folder / CONFIG_FILE).read_text(encoding="utf-8-sig"))
            tensors = _read_tensors(folder)
            if extras := _beyond_plain_lora(config, tensors):
                raise SelfplayError(f"{folder} is not a plain LoRA adapter: {', '.join(extras)}. Merge it with PEFT")
            return _from_peft(config, tensors)
        except (OSError, SafetensorError, *_MALFORMED) as error:
            raise SelfplayError(f"cannot read the adapter in {folder}: {error!r}") from None


def _beyond_plain_lora(config: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> list[str]:
    if config["peft_type"] != "LORA":
        return [str(config["peft_type"])]
    extras = [key for key in _UNSUPPORTED_OPTIONS if config.get(key)]
    if (start := config.get("init_lora_weights")) not in _INITS_THAT_KEEP_THE_BASE:
        extras.append(f"init_lora_weights={start}, which changes the base model")
    return extras or [f"it holds {key}" for key in tensors if not _FACTOR.fullmatch(key)][:1]


def _from_peft(config: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> Adapter:
    """Convert PEFT's tensors: pad lower ranks with zeros, and fold each layer's own scale into its B."""
    found = [(_FACTOR.fullmatch(key), tensor) for key, tensor in tensors.items()]
    matrices = {(key["layer"].removeprefix(_PREFIX), key["letter"]): tensor.float() for key, tensor in found if key}
    if not matrices or len(matrices) < len(tensors):
        raise ValueError("it holds no weights, or those of several adapters")
    pairs = _without_aliases({name: (matrices[name, "A"], matrices[name, "B"]) for name, _ in matrices})
    rank, alphas = max(len(a) for a, _ in pairs.values()), config.get("alpha_pattern") or {}
    alpha = config["lora_alpha"] * (math.sqrt(rank) if config.get("use_rslora") else 1)
    factors = {}
    for name, (a, b) in pairs.items():
        if (a.dim(), b.dim()) != (2, 2) or len(a) != b.shape[1]:
            raise ValueError(f"{name} is no linear layer with two factors of one rank")
        scale = alphas.get(get_pattern_key(alphas.keys(), name), config["lora_alpha"]) / config["lora_alpha"]
        scale *= (rank / len(a)) ** (0.5 if config.get("use_rslora") else 1)
        factors[name] = _pad_rank(a, b * scale, rank)
    return Adapter(factors, alpha)


def _without_aliases(pairs: Mapping[str, Factors]) -> dict[str, Factors]:
    """Drop the copies that `save` makes under another class's names."""
    first: dict[str, str] = {}
    kept = {}
    for name, pair in pairs.items():
        original = first.setdefault(plain_name(name), name)
        if original == name or not all(map(torch.equal, pair, pairs[original])):
            kept[name] = pair
    return kept


def _pad_rank(a: torch.Tensor, b: torch.Tensor, rank: int) -> Factors:
    return pad(a, (0, 0, 0, rank - len(a))), pad(b, (0, rank - len(a)))


NO_ADAPTER = Adapter({}, 1.0)
