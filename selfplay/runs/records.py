"""Each evaluation keeps a record of every held-out match, in a file of its own."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_LOW_IN_FIRST_RELEASE = {"adversary": ("f1",), "investigator": ("survival",), "mutator": ("accuracy",)}
"""Its run folders do not say which figures a policy wants low."""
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


def lower_is_better(info: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    """Say whether the policy of an `eval` row wants its metric low. `info` is the run's `run.json`."""
    policy = info["policies"].get(row["policy"], row["policy"])
    low = {*_ALWAYS_LOW, *info.get("lower_is_better", _LOW_IN_FIRST_RELEASE).get(policy, ())}
    return row.get("lower_is_better") or bool({row["metric"], _VARIANT.sub("", row["metric"])} & low)


def own_measures(info: Mapping[str, Any]) -> Mapping[str, str]:
    """Return the metric of each policy that the headline does not measure. The first release did not record these."""
    return info.get("own_measures", {"investigator": "accuracy"} if info["headline"] == "survival" else {})


def headline_play(info: Mapping[str, Any], rows: Iterable[Mapping[str, Any]]) -> str:
    """Return "greedy" or "sampled". An older run shows it only by naming the other way, and else gets ""."""
    named = {row["metric"].partition("_")[0] for row in rows}
    return info.get("headline_play") or ("greedy" if "sampled" in named else "sampled" if "greedy" in named else "")
