"""Which split each stored row belongs to. Rows with the same key are always in one."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping

from selfplay.core.seeds import Split, split_of
from selfplay.data.readers.sources import split_named
from selfplay.data.row import Row
from selfplay.support.errors import SelfplayError

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
BY_ROW = "If its rows differ only in what the model is not shown, set env.split_by=row"

Splits = dict[Split, list[Row]]

log = logging.getLogger(__name__)


class TooFewPrompts(SelfplayError):
    """The rows cannot fill every split."""


def by_split_column(given: Splits, set_aside: Callable[[str], None]) -> Splits:
    """Move rows to where their `split` column says. A column that names no split at all means something else."""
    pool = given.get("train", [])
    cells = [str(row.get("split") or "").strip() for row in pool] if pool and "split" in pool[0] else []
    named = {cell: split_named(unicodedata.normalize("NFKC", cell)) for cell in set(cells)}
    if not any(named.values()):
        return given
    moved: Splits = {split: [] if split == "train" else list(given.get(split, ())) for split in SPLITS}
    for row, cell in zip(pool, cells, strict=True):
        if cell and not named[cell]:
            set_aside(f"{row.where}: the split {cell!r:.40} is none of {', '.join(SPLITS)}")
        else:
            moved[named[cell] or "train"].append(row)
    return moved


def completed(source: str, given: Mapping[Split, list[Row]], key: Callable[[Row], str]) -> Splits:
    """Take the splits that are not given out of the training rows, by the hash of their key."""
    splits: Splits = {}
    taken: set[str] = set()
    left_out = []
    for split in reversed(SPLITS):
        splits[split] = [row for row in given.get(split, ()) if key(row) not in taken]
        if repeats := len(given.get(split, ())) - len(splits[split]):
            left_out.append(f"{repeats} rows of {split} are left out, since a held-out split has them too")
        if split != "train":
            taken.update(map(key, splits[split]))
    if given.get("train") or not splits["test"]:  # or else the rows are for evaluation alone
        missing = [split for split in SPLITS[1:] if not splits[split]]
        pool, splits["train"] = splits["train"], []
        if not pool:
            is_few = len({*map(key, given.get("train", ()))}) < len(SPLITS)
            raise (TooFewPrompts if is_few else SelfplayError)(
                ": ".join([f"{source} has no rows to train on", *left_out[-1:]])
            )
        homes = _homes(source, pool, key, missing)
        for row in pool:
            splits[homes[key(row)]].append(row)
    for note in left_out:
        log.warning("%s: %s", source, note)
    return splits


def _homes(source: str, pool: list[Row], key_of: Callable[[Row], str], missing: list[Split]) -> dict[str, Split]:
    homes = {key: split_of(key) for key in map(key_of, pool)}
    homes = {key: home if home in missing else "train" for key, home in homes.items()}
    if len(homes) <= len(missing):
        count = f"{len(homes)} distinct prompt{'s' * (len(homes) > 1)}"
        advice = f". {BY_ROW}" if len({row.id for row in pool}) > len(missing) else ""
        raise TooFewPrompts(f"{source} has {count} to train on: too few to train on some and test on others{advice}")
    for split in ("train", *missing):
        if split not in homes.values():  # by chance, among a handful of rows
            fullest = max(SPLITS, key=Counter(homes.values()).__getitem__)
            homes[min(key for key, home in homes.items() if home == fullest)] = split
    return homes
