"""Writes a policy so that stock `transformers` gives the replies that its run gave."""

import shutil
from pathlib import Path

import torch
from peft import PeftModel
from transformers import GenerationConfig

from selfplay.config import ModelConfig, SamplingConfig
from selfplay.core.episode import Free
from selfplay.lm.chat import ChatEncoder, stop_tokens_of
from selfplay.lm.head import free_masks
from selfplay.lm.loading import stock_architecture, stock_file, stock_generation_config, stock_model, stock_tokenizer

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
# Spelt out, since with an adapter `generate` takes whatever is left unset from the base.
_UNALTERED = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0, "num_beams": 1}
_CPU = torch.device("cpu")


def write_merged(config: ModelConfig, adapter: Path, folder: Path) -> None:
    """In float32, because bfloat16 would round most of a small update away."""
    network, _ = stock_model(config, torch.float32, _CPU)
    network.generation_config = GenerationConfig()  # some published ones are refused on saving; ours follows
    PeftModel.from_pretrained(network, adapter).merge_and_unload().save_pretrained(folder)
    for name in _PROCESSOR_FILES:
        if file := stock_file(config, name):
            shutil.copyfile(file, folder / name)


def write_chat_settings(config: ModelConfig, sampling: SamplingConfig, folder: Path) -> None:
    """The tokenizer with the run's template, and a generation config that stops and samples as the run did."""
    tokenizer, stock = stock_tokenizer(config), stock_generation_config(config)
    chat = ChatEncoder(tokenizer, config, stop_tokens_of(stock))
    masks = free_masks(chat, stock_architecture(config).get_text_config().vocab_size, _CPU)
    banned = set(masks[Free.TEXT].nonzero()[:, 0].tolist())
    if sampling.reasoning_tokens:  # `generate` has to write the markup itself
        banned -= {*chat.think_open, *chat.think_close, *chat.after_reasoning}
    drawing = sampling.model_dump(include={"temperature", "top_k", "top_p"}) | {"do_sample": True}
    GenerationConfig(
        bos_token_id=stock.bos_token_id,
        eos_token_id=[chat.end_of_turn, *sorted(chat.stop_tokens - {chat.end_of_turn})],
        pad_token_id=chat.end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        suppress_tokens=sorted(banned) or None,
        **_UNALTERED,
        **(drawing if stock.do_sample else {}),
    ).save_pretrained(folder)
    tokenizer.chat_template = chat.template.standalone(sampling.reasoning_tokens > 0)
    tokenizer.save_pretrained(folder)
