"""Random models in Qwen3's shapes, with a tokenizer that is learnt from the manual. They need no network."""

import json
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config
from workloads import WORDS

_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)
SHAPES = {
    "0.6B": dict(zip(_KEYS, (1024, 3072, 28, 16, 8, 128), strict=True), vocab_size=151_936),
    "4B": dict(zip(_KEYS, (2560, 9728, 36, 32, 8, 128), strict=True), vocab_size=151_936),
    "shrunk": dict(zip(_KEYS, (64, 128, 2, 4, 2, 16), strict=True), vocab_size=4096),
}
_LEARNT_TOKENS = 4000
_START, _END = "<|im_start|>", "<|im_end|>"
_CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
)


def learnt_tokenizer(size: int) -> Any:
    """English takes about as many tokens as under a published tokenizer. Made-up words fill the rest of the head."""
    pages = [page.read_text(encoding="utf-8") for page in sorted((Path(__file__).parents[1] / "docs").rglob("*.md"))]
    backend = Tokenizer(models.BPE(ignore_merges=True))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=_LEARNT_TOKENS, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([*pages, *[WORDS, *WORDS.split()] * 100], trainer)
    saved = json.loads(backend.to_str())
    vocabulary = saved["model"]["vocab"]
    words = (
        word for letters in product(ascii_lowercase, repeat=4) if (word := "Ġ" + "".join(letters)) not in vocabulary
    )
    for word in islice(words, size - len(vocabulary) - 2):
        vocabulary[word] = len(vocabulary)
    backend = Tokenizer.from_str(json.dumps(saved))
    backend.add_special_tokens([_START, _END])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_END, pad_token=_END, chat_template=_CHATML)


def random_model(size: str, root: Path, device: str) -> str:
    """Save a model under `root`, unless it is there, and return its folder."""
    if not (folder := root / size).exists():
        tokenizer = learnt_tokenizer(SHAPES[size]["vocab_size"])
        settings: dict[str, Any] = {"tie_word_embeddings": True, "eos_token_id": tokenizer.eos_token_id, **SHAPES[size]}
        torch.manual_seed(0)
        with torch.device(device):  # a CPU would take a minute to draw 4 billion weights
            model = AutoModelForCausalLM.from_config(Qwen3Config(**settings), dtype=torch.bfloat16)
        unfinished = root / f"{size}-unfinished"
        model.save_pretrained(unfinished)
        tokenizer.save_pretrained(unfinished)
        unfinished.rename(folder)
        del model
        torch.cuda.empty_cache()  # other processes size their caches by what is free
    return str(folder)
