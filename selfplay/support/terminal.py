"""Prints text from users and models without secrets or control characters."""

import logging
import os
import re
import sys
from typing import TextIO

from selfplay.support.invisible import visible
from selfplay.support.secrets import hidden

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Remove secrets, halves of characters and what could steer a terminal, and spell out what else is invisible."""
    return visible(hidden(_UNSAFE.sub("", hidden(text))))  # the removal may join the halves of a secret


def quoted(text: str, limit: int) -> str:
    """Quote text on one line with what is invisible spelt out, leaving out its middle if it is over `limit`."""
    text = printable(text)  # before a cut can split a secret
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-(limit // 2) :]}"
    return repr(text)


def say(text: str, file: TextIO | None = None) -> None:
    try:
        print(printable(text), file=file, flush=True)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), (file or sys.stdout).fileno())  # or the flush at exit would fail again


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def guard_warnings() -> None:
    """Make warnings printable. The command line sets up no logging, so they all go to Python's last resort."""
    if logging.lastResort:
        logging.lastResort.setFormatter(_PrintableFormatter())
