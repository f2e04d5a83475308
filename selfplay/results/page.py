"""Writes a self-contained HTML page: a template with its script, style, Plotly and data inlined."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from selfplay.runs.files import write_text
from selfplay.support.invisible import visible
from selfplay.support.secrets import hidden, hidden_in

MAX_BYTES = 10_000_000
_WEB = Path(__file__).parent / "web"


@cache
def plotly_script() -> str:
    spec = find_spec("plotly")  # importing it would only take time
    assert spec is not None and spec.origin is not None
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


@cache
def _templates() -> Environment:
    return Environment(loader=FileSystemLoader(_WEB), autoescape=True, undefined=StrictUndefined, finalize=_as_text)


def _as_text(value: object) -> object:
    return value if hasattr(value, "__html__") else visible(hidden(str(value)))


def _escaped(data: Any) -> str:
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def size_in_page(data: Any) -> int:
    """Count the bytes that `data` adds to a page, as an item of a list."""
    return len(_escaped(data)) + 1


def write_page(path: Path, template: str, data: Any, **values: Any) -> None:
    """Render `template` to `path`. Text in `values` is escaped, and the scripts only insert `data` as text."""
    plain = json.loads(json.dumps(hidden_in(data)), parse_constant=lambda _: None)  # a browser reads no NaN
    write_text(path, _templates().get_template(template).render(plotly=plotly_script(), data=_escaped(plain), **values))
