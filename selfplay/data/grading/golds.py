"""Finds a row's gold: its column, its place inside a nested field, and its answer within a worked solution."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from selfplay.data.fields import fold
from selfplay.data.prompting.tasks import is_filled
from selfplay.data.readers.cells import structure_in
from selfplay.data.readers.typed import ClassLabel
from selfplay.data.replies.answers import MARKER, boxed, gold_answer, marked_answers
from selfplay.data.replies.numbers import plain_value
from selfplay.data.replies.worked import result_of

GOLDS = (
    *("answer", "answers", "answer_key", "final_answer", "correct_answer", "best_answer", "correct_answers"),
    *("ground_truth", "reward_model", "gold", "gold_answer", "gold_answers", "golden_answers", "possible_answers"),
    *("expected_answer", "reference_answer", "answers_spans", "answer_idx", "answer_index", "answer_number"),
    *("target", "targets", "gold_label", "label", "correct", "correct_option", "cop", "solution"),
    *("expected", "expected_output", "reference", "references", "output", "completion"),
)
"""The usual names of a gold column, with the likelier first. Spaces and underscores in a name do not count."""

_RANKS = {name.replace("_", ""): rank for rank, name in enumerate(GOLDS)}
_WRAPPERS = ("ground_truth", "answer", "answers", "text", "spans", "value")
_ALIASES = ("value", "text", "answer", "aliases", "normalized_aliases")
_ARITHMETIC = re.compile(r"\d ?[-+*/x\u00d7÷] ?\$?\d[\d.,]* ?= ?")


def is_empty(value: Any) -> bool:
    """pandas writes NaN for a missing value, and `datasets` a class of -1."""
    return not (value.is_labelled if isinstance(value, ClassLabel) else is_filled(value))


@lru_cache(maxsize=4096)
def _rank(name: str) -> int | None:
    return _RANKS.get(re.sub(r"[ _-]", "", fold(name)))


def _filled_columns(row: Mapping[str, Any]) -> list[tuple[int, str]]:
    found = []
    for name in row:
        if (rank := _rank(name)) is not None and not is_empty(row[name]):
            is_verdict = fold(name) == "correct" and isinstance(row[name], bool)  # on a solution beside it
            found.append((len(GOLDS) if is_verdict else rank, name))
    return found


def gold_column(row: Mapping[str, Any]) -> str | None:
    """Return the name of the row's usual gold column, or None. One that is filled comes before one that is empty."""
    ranked = ((_rank(name), name) for name in row)
    named = _filled_columns(row) or [(rank, name) for rank, name in ranked if rank is not None]
    return min(named)[1] if named else None


def usual_column(rows: Sequence[Mapping[str, Any]]) -> str | None:
    """Return the likeliest gold column of all the rows. One that only a stray row fills is passed over."""
    filled = Counter(column for row in rows for column in _filled_columns(row))
    enough = max(filled.values(), default=0) / 10
    return min((column for column, count in filled.items() if count > enough), default=(0, None))[1]


def value_at(row: Mapping[str, Any], field: str) -> Any:
    """Return a field, which may be dotted as in reward_model.ground_truth. A missing column is a KeyError."""
    if field in row:
        return row[field]
    names = field.split(".")
    # A flattened table has dots in its columns' own names.
    length = next((n for n in range(len(names) - 1, 0, -1) if ".".join(names[:n]) in row), 0)
    if not length:
        raise KeyError(field)
    value = row[".".join(names[:length])]
    for name in names[length:]:
        value = _part(value, name)
    return value


def _part(value: Any, name: str) -> Any:
    value = structure_in(value)
    if isinstance(value, Mapping):
        return next((value[key] for key in value if fold(str(key)) == fold(name)), None)
    if isinstance(value, list) and name.isdecimal():
        return value[int(name)] if int(name) < len(value) else None
    return [_part(item, name) for item in value] if isinstance(value, list) else None


def unwrapped(value: Any) -> tuple[Any, bool]:
    """Return the gold inside the mappings that data sets put around it, and whether they say that it lists aliases."""
    found = structure_in(value)
    if isinstance(found, list) and found and all(isinstance(item, Mapping) for item in found):
        inner = [unwrapped(item)[0] for item in found]
        if not any(isinstance(item, Mapping) for item in inner):
            return _flat(inner), True
    if not isinstance(found, Mapping):
        return (value if isinstance(value, str) else found), False
    if "aliases" in found:
        return _flat([found.get(name) for name in _ALIASES]), True
    name = next((name for name in _WRAPPERS if name in found), "target" if len(found) == 1 else "")
    if name not in found:
        return found, False
    gold, lists_aliases = unwrapped(found[name])
    return gold, lists_aliases or name in ("text", "spans", "target")


def _flat(values: Sequence[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value]) if item is not None]


def short_answer(gold: str) -> str:
    """Return the answer of a gold that may be a worked solution, however that marks or ends with its result."""
    if MARKER in gold or boxed(gold):
        return gold_answer(gold)
    if "answer" in gold.casefold() or "答案" in gold:
        marked = marked_answers(gold)
        if marked and (len(marked[-1].split()) <= 8 or "</answer>" in gold):
            return marked[-1].removesuffix(".")
    if _ARITHMETIC.search(gold) and re.search(r"[^\W\d]{3}", gold) and (result := result_of(gold)):
        numbers = re.findall(r"-?\d+(?:[.,/]\d+)*%?", result)
        if len(numbers) == 1 and plain_value(numbers[0]) is not None and "\\" not in result:
            return str(numbers[0])
    return gold.strip()
