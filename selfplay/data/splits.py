"""Which split each stored row belongs to. Rows with the same key are always in one."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from selfplay.core.seeds import Split, split_of
from selfplay.data.readers.sources import split_named
from selfplay.data.row import Row
from selfplay.support.errors import SelfplayError

SPLITS: tuple[Split, ...] = ("train", "validation", "test")

Splits = dict[Split, list[Row]]

log = logging.getLogger(__name__)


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
    for split in reversed(SPLITS):
        splits[split] = [row for row in given.get(split, ()) if key(row) not in taken]
        if repeats := len(given.get(split, ())) - len(splits[split]):
            log.warning("%s: %d rows of %s are left out, since a held-out split has them too", source, repeats, split)
        if split != "train":
            taken.update(map(key, splits[split]))
    if splits["test"] and not given.get("train"):  # rows for evaluation alone
        return splits
    missing = [split for split in SPLITS[1:] if not splits[split]]
    pool, splits["train"] = splits["train"], []
    homes = _homes(source, map(key, pool), missing)
    for row in pool:
        splits[homes[key(row)]].append(row)
    return splits


def _homes(source: str, keys: Iterable[str], missing: list[Split]) -> dict[str, Split]:
    homes = {key: split_of(key) for key in keys}
    homes = {key: home if home in missing else "train" for key, home in homes.items()}
    if not homes:
        raise SelfplayError(f"{source} has no rows to train on")
    if len(homes) <= len(missing):
        raise SelfplayError(
            f"{source} has {len(homes)} distinct prompts to train on: too few to train on some and test on others. "
            "If its rows differ only in what the model is not shown, set env.split_by=row"
        )
    for split in ("train", *missing):
        if split not in homes.values():  # by chance, among a handful of rows
            fullest = max(SPLITS, key=Counter(homes.values()).__getitem__)
            homes[min(key for key, home in homes.items() if home == fullest)] = split
    return homes
