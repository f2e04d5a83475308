"""A date is whatever a case calls it. This tells when two such names are certainly one day, or certainly two."""

import re

from selfplay.games.commitment.things import name_key

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")


def day_key(date: str) -> tuple[str, str]:
    """Return the kind of name, and what all spellings of the day in that kind share: Tue, TUES. and Tuesday agree."""
    text = name_key(date).rstrip(".")
    if found := _YEAR_FIRST.fullmatch(text):
        return "date", "-".join(str(int(part)) for part in found.groups())
    if text in ("today", "tomorrow"):
        return "relative", text
    weekday = next((day for day in _WEEKDAYS if len(text) > 1 and (day.startswith(text) or text == f"{day[:3]}s")), "")
    return ("weekday", weekday) if weekday else ("label", text)


def may_coincide(first: str, second: str) -> bool:
    """Say whether the names could mean one day, as Tue and 2027-01-05 could, or Tue and a mistyped Teu."""
    keys = day_key(first), day_key(second)
    return keys[0] == keys[1] or keys[0][0] != keys[1][0] or keys[0][0] == "label"
