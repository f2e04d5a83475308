"""Which choices are right, whether the golds name them by their text, their label or their number."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, Literal, get_args

from selfplay.data.fields import CHOICES
from selfplay.data.grading.choices import option_named
from selfplay.data.grading.golds import short_answer
from selfplay.data.readers.cells import structure_in
from selfplay.data.readers.typed import ClassLabel
from selfplay.data.replies.answers import as_words, bare, gold_answer
from selfplay.data.replies.numbers import plain_value
from selfplay.data.rows import Row
from selfplay.support.errors import SelfplayError

Naming = Literal["text", "label", "from_0", "from_1"]
"""Where several fit a column, the earlier is the likelier."""
Question = tuple[Row, Any, Sequence[str]]

MIN_ROWS_FOR_AN_ODD_ONE = 20

_ALPHABETS = ("абвгде", "αβγδε", "甲乙丙丁戊", "أبجده", "アイウエオ", "가나다라마", "กขคงจ")
_NAMED_AS_NUMBER = re.compile(r"(?i)label|idx|index")


def right_options(row: Row, gold: Any, options: Sequence[str], naming: Naming | None) -> frozenset[int]:
    """Return the indexes that the gold names: one, or several for a gold such as ["A", "C"] or "AC"."""
    found = set()
    for part in _parts(gold, options):
        index = _read(row, part, options, naming) if naming else None
        if index is None and naming and not _is_number(part):  # a letter among texts can mean only one thing
            index = _read(row, part, options, "text")
            index = _read(row, part, options, "label") if index is None else index
        if index is None and naming:
            way = {"from_0": "an index from 0", "from_1": "an index from 1"}.get(naming, f"their {naming}")
            raise SelfplayError(
                f"{row.where}: the answer {part!s:.60} is none of the {len(options)} choices, "
                f"which other rows name by {way}"
            )
        if index is None and isinstance(part, ClassLabel):
            index = _read(row, part, options, "label")
        found.add(gold_option(row.where, part, options) if index is None else index)
    if not found:
        raise SelfplayError(f"{row.where}: the answer is empty")
    return frozenset(found)


def naming_of(questions: Sequence[Question], field: str) -> Naming | None:
    """Return the way that fits the most rows. It takes more than a few odd rows to displace a likelier one."""
    single = [(row, part, options) for row, gold, options in questions for part in _parts(gold, options)[:1]]
    readings = [{way: _read(*question, way) for way in get_args(Naming)} for question in single]
    fits = {way: sum(reading[way] is not None for reading in readings) for way in get_args(Naming)}
    if not any(fits.values()):
        return None
    odd = 1 + len(single) // 100 if len(single) >= MIN_ROWS_FOR_AN_ODD_ONE else 0
    likeliest, *others = (way for way, count in fits.items() if count and count >= max(fits.values()) - odd)
    if likeliest != "text" or not others or all(reading["text"] == reading[others[0]] for reading in readings):
        return likeliest
    # That every gold is among its choices is no chance, unless the choices are the labels or indexes themselves.
    if sum(_are_names(options, others[0]) for *_, options in single) < len(single) - odd:
        return "text"
    if others[0] == "label" or _NAMED_AS_NUMBER.search(field):
        return others[0]
    raise SelfplayError(
        f"{single[0][0].where}: every answer in '{field}' is both a choice's text and an index; say which, as in "
        f"'env.reward={{name:choice,choices:text}}' or choices:{others[0]}"
    )


def gold_option(where: str, gold: object, options: Sequence[object]) -> int:
    """Return the index of the right option, which `gold` gives as an index from 0, a letter or the option's text."""
    named, index, _ = _readings(gold, options)
    if type(gold) is int and index is not None:
        return index
    if named is not None and index not in (None, named):
        raise SelfplayError(
            f"{where}: the answer {gold} is ambiguous among the choices, as a text and an index; use a letter"
        )
    if (found := index if named is None else named) is None:
        raise SelfplayError(
            f"{where}: the answer {gold!r:.60} is none of the {len(options)} choices; "
            "give a letter, an index from 0 or its text"
        )
    return found


def gold_options(questions: Sequence[tuple[str, object, Sequence[object]]]) -> list[int]:
    """Read a whole column of (where, gold, options) in the one way that fits every row of it.

    A single row cannot tell whether 2 is a choice's text, the third choice or the second.
    """
    columns = zip(*(_readings(gold, options) for _, gold, options in questions), strict=True)
    fitting = {way: column for way, column in enumerate(columns) if None not in column}
    if fitting and (0 not in fitting or len({*fitting.values()}) == 1):
        return [index or 0 for index in fitting[min(fitting)]]
    return [gold_option(where, str(gold), options) for where, gold, options in questions]


def _readings(gold: object, options: Sequence[object]) -> tuple[int | None, ...]:
    """Return what the gold means as a letter or text, as an index from 0, and as a place from 1."""
    text = gold_answer(gold)
    return option_named(text, options), _by_index(text, options, first=0), _by_index(text, options, first=1)


def _are_names(options: Sequence[str], way: Naming) -> bool:
    first = int(way == "from_1")
    names = ascii_uppercase[: len(options)] if way == "label" else map(str, range(first, first + len(options)))
    return {*options} == {*names}


def _is_number(gold: Any) -> bool:
    return plain_value(bare(str(gold))) is not None


def _parts(gold: Any, options: Sequence[str]) -> list[Any]:
    if isinstance(gold, list):
        return gold
    letters = re.sub("[ ,;]", "", gold) if isinstance(gold, str) else ""
    are_letters = len(letters) > 1 and list(letters) == sorted({*letters} & {*ascii_uppercase[: len(options)]})
    return list(letters) if are_letters and as_words(gold) not in map(as_words, options) else [gold]


def _read(row: Row, gold: Any, options: Sequence[str], way: Naming) -> int | None:
    text = short_answer(str(gold))
    if isinstance(gold, ClassLabel):  # it is an index by definition, unless its name is a choice's text
        index = _by_text(text, options) if not text.isdecimal() and len(text) > 1 else None
        return int(gold) if index is None and gold < len(options) else index
    if way == "text":
        return _by_text(text, options)
    if way == "label":
        return _by_label(row, text, options)
    return _by_index(bare(text), options, first=int(way == "from_1"))


def _by_index(text: str, options: Sequence[object], first: int) -> int | None:
    index = int(float(text)) - first if re.fullmatch(r"[0-9]{1,2}(\.0)?", text) else -1
    return index if 0 <= index < len(options) else None


def _by_text(text: str, options: Sequence[str]) -> int | None:
    if text in options:
        return options.index(text)
    wanted, value = as_words(text), plain_value(bare(text))
    for index, option in enumerate(options):
        if as_words(option) == wanted or (value is not None and plain_value(bare(option)) == value):
            return index
    return None


def _by_label(row: Row, text: str, options: Sequence[str]) -> int | None:
    label = bare(text).strip("().").casefold()
    for labels in (_row_labels(row), ascii_uppercase.casefold(), *_ALPHABETS):
        if label in (listed := list(labels)[: len(options)]):
            return listed.index(label)
    if column := re.fullmatch(r"(?:option|choice|answer|ending)[ _]?([a-j]|\d)", label):  # it names the choice's column
        first = "a" if column[1].isalpha() else "0" if label[:-1] + "0" in row else "1"
        return index if 0 <= (index := ord(column[1]) - ord(first)) < len(options) else None
    return None if _by_text(text, options) is not None else option_named(text, options)


def _row_labels(row: Row) -> list[str]:
    """Return the labels that the row gives its choices. ARC has 1 to 4 in some rows, and letters in the rest."""
    nested = structure_in(row.get("question"))
    holder = nested if isinstance(nested, Mapping) else row
    choices = next((structure_in(holder[name]) for name in CHOICES if holder.get(name) is not None), None)
    labels: Any = []
    if isinstance(choices, Mapping):
        keys = [key for key in choices if choices[key] is not None]
        labels = choices.get("label") or (sorted(keys, key=str) if all(len(str(key)) == 1 for key in choices) else keys)
    elif isinstance(choices, list):
        labels = [choice.get("label") for choice in choices if isinstance(choice, Mapping)]
    return [str(label).casefold() for label in labels] if isinstance(labels, list) else []
