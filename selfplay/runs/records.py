"""Names the files of held-out matches, and says in which direction an evaluation metric improves."""

import re
from collections.abc import Mapping
from typing import Any

from selfplay.runs.migrations import LOWER_IS_BETTER

_ALWAYS_LOW = (
    "exploitability",
    "average_exploitability",
    "nash_conv",
    "unreadable_rate",
    "discarded_rate",
    "truncated_rate",
    "failed_rate",
    "skipped_rate",
    "cut_rate",
)
_VARIANT = re.compile("^(validation|sampled|greedy|bot)_")


def records_name(stage: str, round_number: int) -> str:
    """Return the name by which `RunFolder.records` finds a stage."""
    return f"round-{round_number:04d}" if stage == "round" else stage


def records_file(stage: str, round_number: int) -> str:
    return f"held_out/{records_name(stage, round_number)}.jsonl"


def hooks_folder(stage: str, round_number: int) -> str:
    return f"hooks/{records_name(stage, round_number)}"


def lower_is_better(info: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    """Say whether the policy of an `eval` row wants its metric low. `info` is the run's `run.json`."""
    policy = info["policies"].get(row["policy"], row["policy"])
    low = {*_ALWAYS_LOW, *info.get("lower_is_better", LOWER_IS_BETTER).get(policy, ())}
    return row.get("lower_is_better") or bool({row["metric"], _VARIANT.sub("", row["metric"])} & low)
