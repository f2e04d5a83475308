"""A server that speaks vLLM 0.35's protocol with stock transformers and PEFT, and refuses what vLLM refuses.

It runs in a thread, or as a program that takes `vllm serve`'s arguments.
"""

import argparse
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import torch
from llguidance import LLMatcher, grammar_from
from llguidance.hf import from_tokenizer
from peft import LoraConfig, get_peft_model
from stand_ins import serving
from transformers import AutoModelForCausalLM, AutoTokenizer, TopKLogitsWarper, TopPLogitsWarper


def refusal(status, message):
    return status, {"error": {"message": message, "code": status}}, {}


class Vllm:
    """`fault` is raw_logprobs, no_runtime_lora, ignores_adapters, stale, any_whitespace or noisy."""

    def __init__(self, folder, fault=None, max_rank=16, max_logprobs=1024, dtype="auto", max_model_len=None):
        self.name, self.fault, self.max_rank, self.max_logprobs = str(folder), fault, max_rank, max_logprobs
        self.model = get_peft_model(
            AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), LoraConfig(target_modules=["q_proj"])
        ).eval()
        self.max_model_len = max_model_len or self.model.config.max_position_embeddings
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.vocabulary = from_tokenizer(self.tokenizer)
        self.adapters, self.lock, self.prompts, self.loads = [], threading.Lock(), [], 0

    def restart(self):
        with self.lock:
            while self.adapters:
                self.model.delete_adapter(self.adapters.pop())

    def answer(self, path, body):
        request = json.loads(body or "{}")
        with self.lock, torch.no_grad():
            if path in ("/health", "/v1/models"):
                cards = [
                    {"id": self.name, "parent": None, "max_model_len": self.max_model_len},
                    *({"id": own, "parent": self.name} for own in self.adapters),
                ]
                return 200, {"data": cards}, {}
            if path == "/v1/completions":
                return self._refusal(request) or (200, {"choices": [self._complete(request)]}, {})
            if self.fault == "no_runtime_lora" or not path.endswith("_lora_adapter"):
                return 404, {"detail": "Not Found"}, {}
            return self._unload(request["lora_name"]) if "unload" in path else self._load(**request)

    def _load(self, lora_name, lora_path):
        if lora_name in self.adapters:
            return refusal(400, f"The lora adapter '{lora_name}' has already been loaded.")
        if not (config := Path(lora_path) / "adapter_config.json").exists():
            return refusal(404, f"No adapter found for {lora_path}")
        if json.loads(config.read_text())["r"] > self.max_rank:
            return refusal(500, "LoRA rank is greater than max_lora_rank")
        self.model.load_adapter(lora_path, lora_name)
        self.adapters.append(lora_name)
        self.loads += 1
        return 200, b"Success", {}

    def _unload(self, name):
        if name not in self.adapters:
            return refusal(404, f"The lora adapter '{name}' cannot be found.")
        self.adapters.remove(name)
        self.model.set_adapter("default")
        self.model.delete_adapter(name)
        return 200, b"Success", {}

    def _refusal(self, request):
        size, allowed = self.model.config.vocab_size, request.get("allowed_token_ids")
        if request["model"] not in (self.name, *self.adapters):
            return refusal(404, f"The model `{request['model']}` does not exist.")
        tokens = [*request["prompt"], *(allowed or ()), *map(int, request.get("logit_bias", ()))]
        problems = {
            "maximum context length": len(request["prompt"]) + request["max_tokens"] > self.max_model_len,
            "max_tokens must be at least 1": request["max_tokens"] < 1,
            "out-of-vocab token id": not all(0 <= token < size for token in tokens),
            "allowed_token_ids is empty or too long": allowed is not None and not 0 < len(allowed) <= 1024,
            "too many logit_bias tokens": len(request.get("logit_bias", ())) > 1024,
            "Requested sample logprobs greater than max allowed": request["logprobs"] > self.max_logprobs,
            "seed does not fit 64 signed bits": not -(2**63) <= request.get("seed", 0) < 2**63,
        }
        return next((refusal(400, message) for message, found in problems.items() if found), None)

    def _complete(self, request):
        name = request["model"] if request["model"] != self.name and self.fault != "ignores_adapters" else "default"
        self.model.set_adapter(self.adapters[0] if self.fault == "stale" and name != "default" else name)
        self.prompts.append(request["prompt"])
        generator, matcher = torch.Generator().manual_seed(request.get("seed", 0)), None
        if schema := request.get("structured_outputs", {}).get("json"):
            flexible = {"whitespace_flexible": self.fault == "any_whitespace"}
            matcher = LLMatcher(self.vocabulary, LLMatcher.grammar_from_json_schema(schema, defaults=flexible))
        elif grammar := request.get("structured_outputs", {}).get("grammar"):
            matcher = LLMatcher(self.vocabulary, grammar_from("grammar", grammar))
        stops, tokens, rows, cache = {self.model.config.eos_token_id, *request.get("stop_token_ids", ())}, [], [], None
        while len(tokens) < request["max_tokens"] and not stops.intersection(tokens[-1:]):
            output = self.model(torch.tensor([tokens[-1:] or request["prompt"]]), cache=cache, use_cache=True)
            cache, raw = output.cache, output.logits[0, -1].float()
            processed = self._processed(raw, request, matcher, generator).log_softmax(0)
            drawn = (
                processed.exp().multinomial(1, generator=generator) if request["temperature"] else processed.argmax()
            )
            tokens.append(int(drawn))
            rows.append((raw.log_softmax(0) if self.fault == "raw_logprobs" else processed).clamp(min=-9999))
            if matcher:
                matcher.consume_token(tokens[-1])
            if any(stop in self.tokenizer.decode(tokens) for stop in request.get("stop", ())):
                break
        tops = [
            {f"token_id:{t}": float(row[t]) for t in row.topk(request["logprobs"]).indices.tolist()} for row in rows
        ]
        logprobs = {
            "token_logprobs": [float(row[t]) for row, t in zip(rows, tokens, strict=True)],
            "top_logprobs": tops,
        }
        return {"logprobs": logprobs, "token_ids": tokens if request.get("return_token_ids") else None}

    def _processed(self, raw, request, matcher, generator):
        logits = raw + (0.03 * torch.randn(raw.shape, generator=generator) if self.fault == "noisy" else 0)
        for token, bias in request.get("logit_bias", {}).items():
            logits[int(token)] += bias
        allowed = np.isin(range(len(raw)), request.get("allowed_token_ids", range(len(raw))))
        if matcher:
            bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
            allowed &= np.unpackbits(bits, count=len(raw), bitorder="little").astype(bool)
        logits = logits.masked_fill(torch.from_numpy(~allowed), -torch.inf)[None] / (request["temperature"] or 1)
        logits = TopKLogitsWarper(request.get("top_k") or len(raw))(None, logits)
        return TopPLogitsWarper(request.get("top_p", 1.0))(None, logits)[0]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command")
    parser.add_argument("model")
    parser.add_argument("--logprobs-mode")
    for name, default in {"--port": 0, "--max-lora-rank": 16, "--max-logprobs": 20}.items():
        parser.add_argument(name, type=int, default=default)
    own, _ = parser.parse_known_args()
    if own.max_lora_rank not in (1, 8, 16, 32, 64, 128, 256, 320, 512):
        parser.error(f"--max-lora-rank: invalid choice: {own.max_lora_rank}")
    fault = None if own.logprobs_mode == "processed_logprobs" else "raw_logprobs"
    fault = fault if os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") else "no_runtime_lora"
    with serving(Vllm(own.model, fault, own.max_lora_rank, own.max_logprobs).answer, own.port):
        print(f"stand-in {os.getpid()}", file=sys.stderr, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
