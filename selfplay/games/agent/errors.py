"""Reads what an agent raised: whether the program is at fault whatever the replies, and where."""

import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from selfplay.support.errors import USER_FILES

_OTHER_LOOP = ("different event loop", "a different loop", "Event loop is closed")


def is_a_bug(error: BaseException, row: Mapping[str, Any]) -> bool:
    """Say whether a name, a module or a column of the row is missing. Any other error may be a reply's fault."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    if frame.f_code.co_filename.startswith("<"):  # code that a reply wrote
        return False
    if isinstance(error, KeyError) and error.args:
        line = traceback.extract_tb(error.__traceback__)[-1].line or ""
        holders = re.findall(rf"""(\w+)\[["']{re.escape(str(error.args[0]))}["']\]""", line)
        return error.args[0] not in row and any(frame.f_locals.get(name) is row for name in holders)
    return type(error) is NameError or isinstance(error, ImportError)


def mixes_loops(error: BaseException) -> bool:
    """Clients wrap the loop's error in one of their own."""
    causes = (error, error.__cause__, error.__cause__ and error.__cause__.__cause__)
    return any(isinstance(cause, RuntimeError) and words in str(cause) for cause in causes for words in _OTHER_LOOP)


def short_traceback(error: BaseException | None) -> str:
    """Keep the frames in the user's folders, and the innermost one."""
    assert error is not None
    frames, folders = traceback.extract_tb(error.__traceback__), {Path(file).parent for file in USER_FILES}
    kept = [frame for frame in frames if Path(frame.filename).parent in folders or frame is frames[-1]]
    return "".join([*traceback.format_list(kept[-8:]), *traceback.format_exception_only(error)]).rstrip()[-4000:]
