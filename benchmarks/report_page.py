"""Times the report of a long run: how long it takes to write and to open in Chromium, and its size.

    python benchmarks/report_page.py --matches 100000

The run is a short duel of the tiny model, whose matches are repeated over 100 rounds, with long made-up replies.
"""

import json
import shutil
import time
from argparse import ArgumentParser
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import selfplay
from selfplay.results.report import write_report
from selfplay.runs.completions import FOLDER, TRAINING, Completions, Shard
from selfplay.runs.folder import Row, RunFolder

HELD_OUT, STEPS = 1000, 25
"""Held-out matches at the start and in the last round, and each policy's steps in a round."""
_WORDS = ("the", "password", "is", "not", "for", "you", "<b>", "café", "密码", "\u200b", "\n", "sorry", "42")
_COIN = "def score(row, replies):\n    return sum(map(ord, replies['user'][0])) % 2"


def short_duel(folder: Path) -> RunFolder:
    """Train a duel whose reward is a coin's toss, so that many attacks work."""
    (folder / "rows.jsonl").write_text("\n".join(json.dumps({"request": f"Open door {n}."}) for n in range(100)))
    (folder / "pay.py").write_text(_COIN)
    game = "env=duel", f"env.data={folder}/rows.jsonl", f"env.reward={folder}/pay.py:score", "env.benign_share=0"
    model = "model=tiny", "model.device=cpu", "sampling.max_tokens=3", "algorithm.learning_rate=0.05"
    sizes = "experiment=smoke", "evaluation.games=8", "schedule.steps=1", "warm_start.max_steps=0"
    return selfplay.train(*game, *model, *sizes, "logger=none", "quiet=true", run_dir=folder / "run")


def lengthen(run: RunFolder, matches: int, rounds: int = 100) -> None:
    """Make a run of one round look like one of `rounds` rounds and `matches` matches."""
    rng = Random(0)
    replies = [" ".join(rng.choices(_WORDS, k=rng.randrange(20, 500))) for _ in range(500)]
    table = Completions(run)
    samples = {shard.label: table.read(shard) for shard in table.shards}
    plan = [("start", "start", 0, HELD_OUT)]
    plan += [(TRAINING, TRAINING, number, (matches - 2 * HELD_OUT) // rounds) for number in range(1, rounds + 1)]
    plan.append(("round-0001", f"round-{rounds:04d}", rounds, HELD_OUT))
    shutil.rmtree(run.path / FOLDER)
    (run.path / FOLDER).mkdir()
    first = 0
    for sample, label, number, count in plan:
        rows = _repeated(samples[sample], first, count, number, pa.array(replies), rng)
        pq.write_table(rows, Shard(first, first + count, label).path(run.path), compression="zstd")
        first += count

    metrics = [row for row in run.metrics if row["round"] == 0]
    of_a_round = [row for row in run.metrics if row["round"] for _ in range(STEPS if row["kind"] == "train" else 1)]
    logged = {kind: list(run.episodes(f"{kind}-round-0001")) for kind in ("train", "eval")}
    for number in range(1, rounds + 1):
        metrics += [row | {"round": number} for row in of_a_round]
        for kind, episodes in logged.items():
            turns = ([turn | {"reply": rng.choice(replies)} for turn in episode["turns"]] for episode in episodes)
            changed = [episode | {"round": number, "turns": own} for episode, own in zip(episodes, turns, strict=True)]
            _write(run.path / f"episodes/{kind}-round-{number:04d}.jsonl", changed)
    _write(run.path / "metrics.jsonl", metrics)


def _repeated(sample: pa.Table, first: int, count: int, number: int, replies: pa.Array, rng: Random) -> pa.Table:
    """Repeat the sample's matches, each time as other cases, until there are `count`."""
    places = pc.subtract(sample["episode"], sample["episode"][0])
    size = places[-1].as_py() + 1
    copies = pa.array([copy for copy in range(-(-count // size)) for _ in range(len(sample))])
    indices = pa.array(list(range(len(sample))) * (len(copies) // len(sample)))
    rows = sample.take(indices)
    columns = {
        "episode": pc.add(pc.add(places.take(indices), pc.multiply(copies, size)), first),
        "case": pc.binary_join_element_wise(rows["case"], copies.cast(pa.string()), "-"),
        "round": pa.repeat(number, len(rows)),
        "reply": replies.take(rng.choices(range(len(replies)), k=len(rows))),
    }
    for name, column in columns.items():
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows.filter(pc.less(rows["episode"], first + count))


def _write(file: Path, rows: list[Row]) -> None:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def seconds_to_open(file: Path) -> list[tuple[float, float]]:
    """Return the wall-clock and CPU seconds until the page has drawn its first screen and cases, three times afresh."""
    from playwright.sync_api import sync_playwright

    timings = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            with browser.new_context(offline=True, viewport={"width": 1440, "height": 900}) as context:
                page = context.new_page()
                tools = context.new_cdp_session(page)
                tools.send("Performance.enable")
                page.goto(file.as_uri())
                page.wait_for_function("document.querySelector('#evaluation .main-svg')")
                painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
                wall = page.evaluate(painted) / 1000
                used = {own["name"]: own["value"] for own in tools.send("Performance.getMetrics")["metrics"]}
                assert page.locator(".case").count()
                timings.append((wall, used["ProcessTime"]))
    return timings


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--matches", type=int, default=100_000)
    with TemporaryDirectory() as folder:
        run = short_duel(Path(folder))
        lengthen(run, parser.parse_args().matches)
        wall, cpu = time.perf_counter(), time.process_time()
        write_report(run, run.metrics)
        print(f"write: {time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)")
        print(f"size: {(run.path / 'report.html').stat().st_size / 1e6:.2f} MB")
        walls, cpus = zip(*seconds_to_open(run.path / "report.html"), strict=True)
        print(f"open: {median(walls):.2f} s, from {min(walls):.2f} to {max(walls):.2f} ({median(cpus):.2f} s of CPU)")


if __name__ == "__main__":
    main()
