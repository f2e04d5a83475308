"""TRL's GRPOTrainer plays the Flayer against the rule-based investigators."""

import sys

from trl import GRPOConfig, GRPOTrainer

import selfplay
from selfplay.bridges.trl_rollout import SeatRollout

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
rollout = SeatRollout(selfplay.make_game("mindflayer", view="transcript", level="easy"), "flayer", reply_tokens=24)
sizes = {"max_steps": 2, "per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 1024}
GRPOTrainer(
    model,
    rollout_func=rollout,
    reward_funcs=rollout.reward,
    train_dataset=rollout.dataset(100),
    args=GRPOConfig("outputs/trl", bf16=False, report_to="none", save_strategy="no", logging_steps=1, **sizes),
).train()
