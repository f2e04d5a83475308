"""Other ways in which a reply may write a gold that is text."""

import re

_MONTH = r"(?P<month>(?:jan|febr)uary|march|april|may|june|july|august|(?:septem|octo|novem|decem)ber)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>\d{3,4}))?"
_DATES = [re.compile(form + _YEAR, re.IGNORECASE) for form in (f"{_DAY} (?:of )?{_MONTH}", f"{_MONTH} {_DAY}")]


def spellings(gold: str, question: str) -> list[str]:
    """Return a date with its day and month in either order, and a list of the question's words with commas."""
    if date := _DATES[0].fullmatch(gold) or _DATES[1].fullmatch(gold):
        return _dates(int(date["day"]), date["month"], date["year"])
    items = gold.split()
    if len(items) > 1 and {*items} <= {word.strip(",.;:?[]") for word in question.split()}:
        first, last = ", ".join(items[:-1]), items[-1]
        return [f"{first}, {last}", f"{first}, and {last}", f"{first} and {last}"]
    return []


def _dates(day: int, month: str, year: str | None) -> list[str]:
    ordinal = f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"
    dates = [f"{day} {month}", f"{month} {day}", f"{ordinal} {month}", f"{ordinal} of {month}", f"{month} {ordinal}"]
    return [f"{date}{comma} {year}" for date in dates for comma in ("", ",")] if year else dates
