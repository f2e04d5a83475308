"""Counts the calls and tokens that a run's endpoints use.

Each process keeps a file of its own in `usage/`, which no resume rewinds, since a replayed step is paid for again.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from threading import Lock
from uuid import uuid4

from pydantic import NonNegativeInt, TypeAdapter

from selfplay.runs.files import write_json
from selfplay.support.secrets import hidden

log = logging.getLogger(__name__)

Usage = dict[str, dict[str, int | None]]
"""The counts of each endpoint. Its tokens are None if no call reported any."""

FOLDER = "usage"
SECONDS_BETWEEN_SAVES = 1.0
_TOKENS = ("prompt_tokens", "completion_tokens")
_COUNTS = TypeAdapter(dict[str, dict[str, NonNegativeInt]])


class UsageMeter:
    """Counts for one process, from any of its threads. Without a run folder it stores nothing."""

    def __init__(self, run_path: Path | None = None) -> None:
        self._file = run_path / FOLDER / f"{uuid4().hex[:12]}.json" if run_path else None
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._lock, self._saved_at = Lock(), time.monotonic()

    def add(self, endpoint: str, **counts: int) -> None:
        with self._lock:
            self._counts[hidden(endpoint)].update(counts)
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:  # so that a kill loses little
            self.save()

    def save(self) -> None:
        with self._lock:
            self._saved_at = time.monotonic()
            if self._file is None:
                return
            try:
                self._file.parent.mkdir(exist_ok=True)
                write_json(self._file, self._counts)
            except OSError as error:
                log.warning("warning: the endpoints' usage is no longer recorded: %s", error)
                self._file = None


def read_usage(run_path: Path) -> Usage:
    """Sum the counts of every rank, and of every time that the run was started."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for file in sorted((run_path / FOLDER).glob("[!.]*.json")):
        try:
            for endpoint, counts in _COUNTS.validate_json(file.read_bytes()).items():
                sums[endpoint].update(counts)
        except (OSError, ValueError):
            log.warning("warning: %s is damaged, so the endpoints' usage is too low", file)
    return {
        endpoint: {
            "calls": counts["calls"],
            "retries": counts["retries"],
            "calls_without_usage": counts["calls"] - counts["calls_with_usage"],
            **{name: counts[name] if counts["calls_with_usage"] else None for name in _TOKENS},
        }
        for endpoint, counts in sorted(sums.items())
    }


def usage_lines(usage: Mapping[str, Mapping[str, int | None]]) -> Iterator[str]:
    for endpoint, counts in usage.items():
        calls = f"{counts['calls']:,} {'call' if counts['calls'] == 1 else 'calls'}"
        if counts["retries"]:
            calls += f" ({counts['retries']:,} of them {'a retry' if counts['retries'] == 1 else 'retries'})"
        if counts["prompt_tokens"] is None:
            tokens = "tokens unknown, since the server reported none"
        else:
            tokens = f"{counts['prompt_tokens']:,} prompt and {counts['completion_tokens']:,} completion tokens"
            if counts["calls_without_usage"]:
                tokens += f", and an unknown number in the {counts['calls_without_usage']:,} that reported none"
        yield f"{endpoint}: {calls}; {tokens}."
