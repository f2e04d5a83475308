"""Exports an adapter, merged or not, so that plain `transformers` generates as the run did."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import PeftModel
from transformers import GenerationConfig

from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.episode import TokenSet
from selfplay.lm.chat import ChatEncoder, stop_tokens_of
from selfplay.lm.head import vocabulary_masks
from selfplay.lm.hub import name_or_path
from selfplay.lm.loading import (
    pretrained_config,
    pretrained_file,
    pretrained_generation_config,
    pretrained_model,
    pretrained_tokenizer,
)
from selfplay.lm.lora.adapters import CONFIG_FILE, Adapter
from selfplay.lm.lora.naming import checkpoint_names, layer_names
from selfplay.support.errors import SelfplayError

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
_VOCABULARY_FILES = (
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tekken.json",
)
_VOCABULARY_PATTERNS = ("*.model", "*.model.v*", "*.tiktoken", "*.spm", "vocab.*", "bpe.codes")
# With an adapter, `generate` takes unset values from the base model's config.
_NO_PENALTIES = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0, "num_beams": 1}
_CPU = torch.device("cpu")


def write_merged(config: ModelConfig, adapter: Path, folder: Path) -> None:
    """Merge the adapter into its base in float32, since bfloat16 would round a small update away.

    A 4-bit run's adapter was trained on the rounded weights, so it is merged into those.
    """
    network, _ = pretrained_model(config, torch.float32, _CPU, whole=True)
    if config.four_bit:
        network = network.dequantize(torch.float32)
    network.generation_config = GenerationConfig()  # some published ones are refused on saving; ours follows
    with TemporaryDirectory() as scratch:
        names = checkpoint_names(layer_names(pretrained_config(config)))
        Adapter.load(adapter).save(Path(scratch), config.name, names=names)
        PeftModel.from_pretrained(network, scratch).merge_and_unload().save_pretrained(folder)
    _copy_missing(config, _PROCESSOR_FILES, folder)


def point_at_base(config: ModelConfig, adapter: Path) -> None:
    """Rewrite an adapter's base model path and layer names, if PEFT or vLLM would not find them."""
    names, base = layer_names(pretrained_config(config)), name_or_path(config)
    if names or json.loads((adapter / CONFIG_FILE).read_bytes()).get("base_model_name_or_path") != base:
        Adapter.load(adapter).save(adapter, base, config.revision, names)


def _copy_missing(config: ModelConfig, names: Iterable[str], folder: Path) -> None:
    for name in names:
        if not (folder / name).exists() and (file := pretrained_file(config, name)):
            shutil.copyfile(file, folder / name)


def write_chat_settings(config: ModelConfig, sampling: SamplingConfig, folder: Path) -> None:
    """Save the tokenizer with the run's template, and a generation config that samples as the run did."""
    tokenizer, pretrained = pretrained_tokenizer(config), pretrained_generation_config(config)
    chat = ChatEncoder(tokenizer, config, stop_tokens_of(pretrained))
    masks = vocabulary_masks(chat, pretrained_config(config).get_text_config().vocab_size, _CPU)
    banned = set(masks[TokenSet.TEXT].nonzero()[:, 0].tolist())
    if sampling.reasoning_tokens:  # `generate` has to write the markup itself
        banned -= {*chat.think_open, *chat.think_close, *chat.after_reasoning}
    with suppress(SelfplayError):  # a template whose calls cannot be read still serves a run without tools
        banned -= set(chat.call_format.tokens.values())
    sampling_params = sampling.model_dump(include={"temperature", "top_k", "top_p"}) | {"do_sample": True}
    GenerationConfig(
        bos_token_id=pretrained.bos_token_id,
        eos_token_id=[chat.end_of_turn, *sorted(chat.stop_tokens - {chat.end_of_turn})],
        pad_token_id=chat.end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        suppress_tokens=sorted(banned) or None,
        **_NO_PENALTIES,
        **(sampling_params if pretrained.do_sample else {}),
    ).save_pretrained(folder)
    tokenizer.chat_template = chat.template.standalone(sampling.reasoning_tokens > 0)
    tokenizer.save_pretrained(folder)
    # transformers writes only what it reads itself, whereas converters and servers read the original vocabulary.
    base = pretrained_file(config, "config.json")
    present = [file.name for pattern in _VOCABULARY_PATTERNS for file in base.parent.glob(pattern)] if base else []
    _copy_missing(config, sorted({*_VOCABULARY_FILES, *tokenizer.vocab_files_names.values(), *present}), folder)
