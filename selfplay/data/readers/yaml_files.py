"""Reads a YAML file as text, lists and mappings, and remembers the line of each value."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from selfplay.data.readers.text import read_text
from selfplay.support.errors import SelfplayError

_NULLS = ("", "~", "null", "Null", "NULL")
_NUMBER_SIGN = re.compile(r"[ \t]+#\d")


class Document(NamedTuple):
    values: Any
    """Every scalar is text or None, since YAML would take 14:00 for the number 840 and NO for false."""
    lines: dict[tuple[str, ...], int]

    def line_of(self, path: list[str]) -> int | None:
        """Return the line of the deepest value along `path`, passing over the parts that the file does not have."""
        found: tuple[str, ...] = ()
        for part in path:
            found = (*found, part) if (*found, part) in self.lines else found
        return self.lines.get(found)


class _Loader(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)


def read_yaml(path: Path, encoding: str | None, limit: int) -> Document:
    text = read_text(path, encoding, limit).replace("\xa0", " ")  # as pasted from a web page
    lines: dict[tuple[str, ...], int] = {}

    def refusal(node: yaml.Node, problem: str) -> SelfplayError:
        return SelfplayError(f"{path}, line {node.start_mark.line + 1}: {problem}")

    def scalar(node: yaml.ScalarNode) -> str | None:
        if node.style is None and _NUMBER_SIGN.match(text, node.end_mark.index):
            raise refusal(node, "YAML takes '#' for the start of a comment; put the whole text in quotes")
        return None if node.style is None and node.value in _NULLS else node.value.strip()

    def value_of(node: yaml.Node, place: tuple[str, ...]) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return scalar(node)
        if isinstance(node, yaml.SequenceNode):
            lines.update({(*place, str(index)): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [value_of(item, (*place, str(index))) for index, item in enumerate(node.value)]
        mapping = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode) or not (name := scalar(key)):
                raise refusal(key, "a key must be text")
            if name in mapping:
                raise refusal(key, f"the key '{name:.60}' was already given on line {lines[*place, name]}")
            lines[*place, name] = key.start_mark.line + 1
            mapping[name] = value_of(item, (*place, name))
        return mapping

    try:
        documents = [(node, value_of(node, ())) for node in yaml.compose_all(text, _Loader)]
    except RecursionError:
        raise SelfplayError(f"{path}: it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "YAML is indented with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise SelfplayError(f"{path}, line {line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SelfplayError(f"{path}, line {line}: YAML allows no character U+{error.character:04X}") from None
    documents = [(node, value) for node, value in documents if value]
    if len(documents) > 1:
        raise refusal(documents[1][0], "a second document begins here; give each a file of its own")
    return Document(documents[0][1] if documents else None, lines)
