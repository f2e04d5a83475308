"""Each evaluation keeps a record of every held-out match, in a file of its own."""


def records_name(stage: str, round_number: int) -> str:
    """Return the name by which `RunFolder.records` finds a stage."""
    return f"round-{round_number:04d}" if stage == "round" else stage


def records_file(stage: str, round_number: int) -> str:
    return f"held_out/{records_name(stage, round_number)}.jsonl"
