"""A run's `progress.log`: a copy of what it printed, warnings included."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from selfplay.support.terminal import printable

LOG_FILE = "progress.log"


class LogFile(logging.Handler):
    """Appends, so a continued run adds to it. It is only a view, and a failure to write it stops nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__(logging.WARNING)
        self._path, self._logger = path, logging.getLogger("selfplay")

    def write(self, text: str) -> None:
        with suppress(OSError), open(self._path, "a", encoding="utf-8", opener=_without_following_links) as file:
            file.write(f"{printable(text)}\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.write(self.format(record))
        # Python prints a warning by itself only while no handler is installed.
        if logging.lastResort and self._logger.handlers == [self] and not logging.getLogger().handlers:
            logging.lastResort.handle(record)

    def start(self) -> None:
        self._logger.addHandler(self)

    def stop(self) -> None:
        self._logger.removeHandler(self)


def _without_following_links(path: str, flags: int) -> int:
    """A run folder may come from anyone, and must not steer a model's words into another file."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)
