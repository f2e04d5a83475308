"""Operational keys say how a run is carried out, and not what its experiment is."""

import re

OPERATIONAL_KEYS = (
    "rounds",
    "epochs",
    "run_dir",
    "threads",
    "matches_in_flight",
    "logged_episodes",
    "logger",
    "objective",
    "evaluation.hooks",
    "evaluation.exploit",
    "evaluation.exploit_matches",
    "evaluation.patience",
    "from_run",
    "verbose",
    "quiet",
    "experiment",
    "checkpoint_seconds",
    "keep_completions_mb",
    "keep_checkpoints",
    "keep_snapshots",
    "keep_episode_rounds",
    "distributed",
    "remote",
    "sampler",
    "env.url",
    "env.encoding",
    "warm_start.encoding",
    "env.timeout_seconds",
    "env.reward_concurrency",
    "env.outage_seconds",
    "env.shared_loop",
    "env.patience",
    "env.tool_threads",
    "env.tool_patience",
    "model.device",
    "model.attention",
    "model.chunk_tokens",
    "model.cache_mb",
    "model.activations_mb",
    "model.gradient_checkpointing",
)
"""These may change when a run is continued, because they do not change what the experiment is."""


def as_model_key(key: str) -> str:
    """Turn `policies.NAME.model.KEY` into `model.KEY`, whose rules it follows. Leave any other key as it is."""
    return re.sub(r"^policies\.[^.]+\.(?=model\.)", "", key)


def is_operational(key: str) -> bool:
    return as_model_key(key) in OPERATIONAL_KEYS or key.partition(".")[0] in OPERATIONAL_KEYS
