"""Times the `dialogue` step on a Llama, on sliding-window models and on hybrids, all of one width and depth.

The weights are random, so that nearly every reply comes back from the game in another tokenisation. That is the worst
case for us, since a transcript then branches at each turn. TRL is still given one row for it.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from measure import Setup
from ours import run_ours
from peer import run_trl
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from workloads import WORKLOADS

LIKE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
_WINDOW = 128  # shorter than every context of the workload

# Each has its layer types, which repeat, and its other settings.
ATTENTION: dict[str, tuple[list[str], dict[str, Any]]] = {
    "llama": ([], {}),
    "mistral": ([], {"sliding_window": _WINDOW}),
    "gemma3_text": (["sliding_attention"] * 5 + ["full_attention"], {"sliding_window": _WINDOW}),
}
HYBRIDS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "qwen3_5_text": (
        ["linear_attention"] * 3 + ["full_attention"],
        {
            "linear_num_key_heads": 9,
            "linear_num_value_heads": 9,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 64,
        },
    ),
    "granitemoehybrid": (
        ["linear_attention"] * 5 + ["full_attention"],
        # We shorten the scan's blocks to 32 on a CPU, so TRL gets that too.
        {
            "num_local_experts": 0,
            "shared_intermediate_size": 1536,
            "mamba_n_heads": 18,
            "mamba_d_state": 64,
            "mamba_chunk_size": 32,
        },
    ),
    "lfm2": (["conv", "conv", "full_attention"], {"block_auto_adjust_ff_dim": False}),
}


def shrunk_tokenizer(size: int) -> Any:
    """The first tokens of SmolLM2's, so that the head keeps its share of a model with fewer layers."""
    whole = AutoTokenizer.from_pretrained(LIKE)
    data = json.loads(whole.backend_tokenizer.to_str())
    kept = data["model"]["vocab"] = {token: index for token, index in data["model"]["vocab"].items() if index < size}
    data["model"]["merges"] = [pair for pair in data["model"]["merges"] if {*pair, "".join(pair)} <= kept.keys()]
    backend = Tokenizer.from_str(json.dumps(data))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=whole.chat_template, **whole.special_tokens_map
    )


def save_model(kind: str, layers: int, folder: str) -> int:
    """Returns its number of parameters."""
    pattern, settings = (ATTENTION | HYBRIDS)[kind]
    like = AutoConfig.from_pretrained(LIKE)
    like.vocab_size = like.vocab_size * layers // like.num_hidden_layers
    tokenizer = shrunk_tokenizer(like.vocab_size)
    settings = settings | {key: getattr(like, key) for key in (*_SIZES, "bos_token_id", "eos_token_id", "pad_token_id")}
    if pattern:
        settings["layer_types"] = (pattern * layers)[:layers]
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, num_hidden_layers=layers, tie_word_embeddings=True, **settings)
    network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return network.num_parameters()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=[*ATTENTION, *HYBRIDS], help="repeatable; default: all")
    parser.add_argument("--layers", type=int, default=30, choices=range(6, 31), metavar="6..30")
    parser.add_argument("--steps", type=int, default=3, help="of ours; the fastest counts")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--json", type=Path, help="where to write the figures")
    arguments = parser.parse_args()
    workload, results = replace(WORKLOADS["dialogue"], steps=arguments.steps), {}
    for kind in arguments.kind or ATTENTION | HYBRIDS:
        with TemporaryDirectory() as folder:
            size, setup = save_model(kind, arguments.layers, folder), Setup(folder, "cpu", arguments.threads)
            ours, script = run_ours(workload, setup)
            times = {"ours": min(ours["steps"], key=lambda step: step["cpu_s"])}
            if kind in HYBRIDS:
                times["TRL"] = run_trl(script, setup, "generate", micro_batch=2)
        results[kind] = {"parameters": size, "ours": ours, "trl": times.get("TRL")}
        parts = [f"{side} {step['s']:.1f} s, {step['cpu_s']:.1f} CPU s" for side, step in times.items()]
        print(f"{kind}, {size / 1e6:.1f}M: {'; '.join(parts)}", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
