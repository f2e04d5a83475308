"""Derives seeds, splits and fingerprints by hashing, so that batching and resuming change no random draw."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Literal, TypeVar

Split = Literal["train", "validation", "test"]

T = TypeVar("T")

_MASK = 2**64 - 1


def derive(*path: int | str) -> int:
    """Derive a 64-bit seed from a path such as (seed, "train", round, phase, step)."""
    return int.from_bytes(blake2b(repr(path).encode(), digest_size=8).digest())


def split_of(*content: str) -> Split:
    """Assign a case to a split by its content, so that none can be in two."""
    tenth = derive(*content) % 10
    return "test" if tenth < 2 else "validation" if tenth == 2 else "train"


def draw_within(split: Split, draw: Callable[[], T], split_of_case: Callable[[T], Split]) -> T:
    """Draw cases until one belongs to `split`."""
    while split_of_case(case := draw()) != split:
        pass
    return case


def fingerprint(content: object) -> str:
    """Hash content to six hex digits, by which a setting names what was read from files."""
    return f"{derive(repr(content)) % 16**6:06x}"


def nth(seed: int, index: int) -> int:
    """Return output `index` of the SplitMix64 stream at `seed`. This is cheap enough for every decision."""
    z = (seed + (index + 1) * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


def uniform(seed: int, index: int = 0) -> float:
    """Return a number in [0, 1)."""
    return (nth(seed, index) >> 11) / 2**53
