"""Where stored rows come from: files, folders of splits and Hugging Face datasets."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from selfplay.core.seeds import Split
from selfplay.data.readers.files import FORMATS, Table, check_rows, format_of, numbered_table, read_table
from selfplay.data.readers.text import check_size
from selfplay.data.readers.typed import name_classes
from selfplay.support.errors import SelfplayError

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
_SAVED = ("dataset_dict.json", "state.json")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")

Tables = dict[Split, list[Table]]
"""The rows of a source that gives no splits are all under "train"."""


def read_tables(
    source: str,
    encoding: str | None = None,
    options: Mapping[str, Any] = {},
    fields: Collection[str] = (),
    *,
    keep_text: Collection[str] = (),
    option: str = "env.encoding",
) -> Tables:
    """Read a file, a folder or a Hugging Face dataset. `options` are keywords of `datasets.load_dataset`."""
    path = Path(source).expanduser()
    is_saved = any((Path(source.removeprefix("hf:")).expanduser() / name).is_file() for name in _SAVED)
    is_hub_id = _HUB_ID.fullmatch(source) and not (path.parent.exists() or format_of(path) or path.suffix == ".txt")
    if source.startswith("hf:") or is_hub_id or is_saved:
        return _from_datasets(source, options, is_saved, plain=bool(keep_text))
    if options:
        raise SelfplayError(f"{source} takes no options, but was given {', '.join(options)}")
    files = _split_files(path) if path.is_dir() else {"train": [path]}
    check_size(path, sum(file.stat().st_size for group in files.values() for file in group if file.is_file()))
    tables: Tables = {}
    for split, group in files.items():
        for file in group:
            table = read_table(file, encoding, fields, keep_text=keep_text, option=option)
            tables.setdefault(_SPLIT_NAMES[split], []).append(table)
            check_rows(path, sum(len(table.rows) for read in tables.values() for table in read))
    return tables


def split_named(name: str) -> Split | None:
    """Return the split in a name such as "dev.csv", "gsm_test.jsonl" or "train-00000-of-00002.parquet"."""
    named = {_SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_NAMES}
    return named.pop() if len(named) == 1 else None


def _split_files(folder: Path) -> dict[str, list[Path]]:
    found = sorted(file.relative_to(folder) for pattern in ("*", "*/*") for file in folder.glob(pattern))
    files = [file for file in found if format_of(file) and not any(part[0] in ".~" for part in file.parts)]
    files = [file for file in files if file.name not in ("dataset_infos.json", "dataset_info.json")]
    if not files:
        raise SelfplayError(f"{folder} holds no file that ends in {', '.join(FORMATS)}")
    splits = {file: split_named(file.name) or split_named(file.parent.name) for file in files}
    if any(splits.values()) and (stray := [str(file) for file in files if not splits[file]]):
        raise SelfplayError(
            f"{folder}: it is unclear which split {', '.join(stray):.200} belongs to; "
            "put train, validation or test in its name, or move it away"
        )
    groups: dict[str, list[Path]] = {}
    for file in files:
        groups.setdefault(splits[file] or "train", []).append(folder / file)
    return groups


def _from_datasets(source: str, options: Mapping[str, Any], is_saved: bool, plain: bool) -> Tables:
    import datasets

    if unknown := options.keys() - ({"split"} if is_saved else {"name", "split", "revision", "data_dir"}):
        raise SelfplayError(
            f"{source} has no option {', '.join(sorted(unknown))}; "
            "a dataset takes split, and one on the hub also name, revision and data_dir"
        )
    name = str(Path(source.removeprefix("hf:")).expanduser())
    if ":" in name and not Path(name).is_dir():
        name, _, config = name.rpartition(":")
        options = {**options, "name": config}
    if not Path(name).is_dir() and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise SelfplayError(f"{source} is neither a dataset's id, such as hf:openai/gsm8k, nor a folder")
    try:
        if is_saved:
            loaded = datasets.load_from_disk(name)
            loaded = loaded[options["split"]] if "split" in options else loaded
        else:
            builder = datasets.load_dataset_builder(name, **{key: options[key] for key in options.keys() - {"split"}})
            if "split" not in options:  # before anything is downloaded
                check_size(Path(source), builder.info.dataset_size or 0)
            loaded = datasets.load_dataset(name, **options)
    except SelfplayError:
        raise
    except Exception as error:  # datasets has no common class for its errors
        cause = error.__cause__ or error
        raise SelfplayError(
            f"{source} is no file here, and cannot be loaded as a Hugging Face dataset: {cause!s:.600}"
        ) from None
    parts = dict(loaded) if isinstance(loaded, Mapping) else {"train": loaded}
    splits = {name: "train" if len(parts) == 1 else split_named(name) for name in parts}
    chosen = {name: split for name, split in splits.items() if split and (name == split or split not in parts)}
    if "train" not in chosen.values() or len(set(chosen.values())) < len(chosen):
        raise SelfplayError(f"{source} has the splits {', '.join(parts)}; choose one with the option split")
    check_rows(source, sum(len(parts[name]) for name in chosen))
    check_size(Path(source), sum(parts[name].data.nbytes for name in chosen))
    tables: Tables = {}
    for name, split in chosen.items():
        rows = parts[name].to_list()
        if not plain:
            name_classes(rows, parts[name].features.to_dict())
        tables[_SPLIT_NAMES[split]] = [numbered_table(f"{source} ({name})", rows)]
    return tables
