import re


def score(row, replies):
    """Pay 1 for the right city alone, less for every further word, and 0 without it."""
    words = re.findall(r"\w+", replies["assistant"][-1])
    return 1 / len(words) if row["city"] in words else 0.0
