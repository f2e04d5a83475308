"""TRL's AsyncGRPOTrainer on a single-turn workload. It takes no rollout function, so it cannot repeat the others.

It samples while it trains, so its figure is the median time between steps once it has started. It needs a server:
    VLLM_SERVER_DEV_MODE=1 vllm serve MODEL --weight-transfer-config '{"backend": "nccl"}' \\
        --logprobs-mode processed_logprobs
"""

import tempfile
from itertools import pairwise
from random import Random
from statistics import median
from typing import Any

from datasets import Dataset
from measure import LORA_ALPHA, LORA_RANK, Setup
from peft import LoraConfig
from script import Script
from transformers import AutoTokenizer, TrainerCallback
from trl import AsyncGRPOConfig, AsyncGRPOTrainer

STEPS = 8


def noise(completions: list[Any], **_: Any) -> list[float]:
    return [Random(index).random() for index in range(len(completions))]


def run_async(script: Script, setup: Setup, group_size: int, server: str) -> dict[str, Any]:
    tokenizer, ends = AutoTokenizer.from_pretrained(setup.model), []
    texts = dict.fromkeys(tokenizer.decode(row[0].observed, skip_special_tokens=True) for row in script)

    class Stopwatch(TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            ends.append(setup.clock())

    with tempfile.TemporaryDirectory() as folder:
        AsyncGRPOTrainer(
            model=setup.model,
            reward_funcs=noise,
            peft_config=LoraConfig(
                r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear", task_type="CAUSAL_LM"
            ),
            train_dataset=Dataset.from_list(
                [{"prompt": [{"role": "user", "content": text}]} for text in texts] * 4 * STEPS
            ),
            callbacks=[Stopwatch()],
            args=AsyncGRPOConfig(
                output_dir=folder,
                max_steps=STEPS,
                num_generations=group_size,
                per_device_train_batch_size=len(script),
                max_completion_length=len(script[0][0].sampled),
                vllm_server_base_url=server,
                save_strategy="no",
                report_to="none",
            ),
        ).train()
    return {"trl_async_s": median(later - earlier for earlier, later in pairwise(ends))}
