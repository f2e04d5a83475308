"""Measures the CPU time and memory that loading rows takes, and how soon a file over the limit is refused.

Each figure comes from a fresh process, on made-up word problems. The time includes importing the readers.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from selfplay.support.errors import SelfplayError

FIELDS = ("prompt", "answer", "level")


def made_up_row(number: int) -> dict[str, object]:
    had, sold = Random(number).sample(range(10_000), 2)
    story = f"Shop {number} starts the day with {had} jars, and a van brings {sold} more before noon."
    prompt = f"{story} Nobody buys any, and none break. How many jars are on its shelves in the evening?"
    return dict(zip(FIELDS, (prompt, had + sold, number % 5), strict=True))


def write(file: Path, count: int) -> None:
    rows = map(made_up_row, range(count))
    if file.suffix == ".parquet":
        from pyarrow import csv as arrow_csv
        from pyarrow import parquet

        parquet.write_table(arrow_csv.read_csv(file.with_suffix(".csv")), file)
        return
    with file.open("w", newline="") as text:
        if file.suffix == ".csv":
            csv.writer(text).writerows([FIELDS, *(row.values() for row in rows)])
        else:
            text.writelines(json.dumps(row) + "\n" for row in rows)


def load(file: Path) -> None:
    started = time.process_time()
    from selfplay.data.rows import load_rows

    try:
        outcome = load_rows(str(file)).description
    except SelfplayError as error:
        outcome = f"refused: {error}".replace(f"{file.parent}/", "")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    size, seconds = file.stat().st_size / 2**20, time.process_time() - started
    print(f"{file.name} ({size:,.0f} MiB): {seconds:.1f} CPU-s, peak {peak:,.0f} MiB; {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 2_100_000])
    parser.add_argument("--load", type=Path, help="measure this one file")
    parser.add_argument("--write", type=Path, help="write this one file, with the first count of rows")
    arguments = parser.parse_args()
    if arguments.load:
        return load(arguments.load)
    if arguments.write:
        return write(arguments.write, arguments.rows[0])
    for count in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            for file in (f"{folder}/{count}{suffix}" for suffix in (".jsonl", ".csv", ".parquet")):
                for action in ("--write", "--load"):  # a child's peak memory would start from its parent's
                    subprocess.run([sys.executable, __file__, action, file, "--rows", str(count)], check=True)


if __name__ == "__main__":
    main()
