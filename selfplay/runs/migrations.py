"""What a run that an earlier release wrote means today."""

from typing import Any

FORMER_OPTIONS: dict[str, dict[str, Any]] = {
    "recalltrace": {"trail": "warm"},
    "avalon": {"backers": False},
    "mutation": {"all_columns": False},
}
"""A stored run that lacks one of these options of its game was played so, although the default is another."""
