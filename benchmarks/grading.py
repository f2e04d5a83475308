"""Measures how the default grader pays a data set's own golds when they are stated in ordinary sentences.

Each row is answered twice: with its gold, which should earn 1, and with a different gold of another row, which should
earn 0. The golds are read here without the grader's help, so a column that it misreads shows in the figures.
"""

import argparse
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from random import Random
from string import ascii_uppercase
from typing import Any

import selfplay
from selfplay.data.readers.sources import read_tables
from selfplay.data.rows import SPLITS

SENTENCES = (
    "The answer is {}.",
    "It was {}.",
    "I worked through it carefully, so the answer is **{}**.",
    "I think it's {}.",
    "Let me think about this.\n\nAfter checking each part, the result is {}.",
    "That would be {}, if I am not mistaken.",
    "{} is the correct answer.",
    "**Final answer:** {}",
)
COLUMNS = (
    "answer",
    "answers",
    "answerkey",
    "final_answer",
    "best answer",
    "reward_model",
    "target",
    "label",
    "correct",
)


def golds_of(row: Mapping[str, Any]) -> list[str]:
    """Return the row's acceptable answers, as a person would say them."""
    gold = next((row[name] for name in COLUMNS if row.get(name) is not None), None)
    if gold is None:
        return [f"${last_box(row['solution'])}$"]
    if isinstance(gold, Mapping):
        gold = gold["ground_truth"] if "ground_truth" in gold else gold["text"]
    if isinstance(gold, int) and row.get("choices"):
        return [ascii_uppercase[gold]]
    texts = [
        item["text"] if isinstance(item, Mapping) else item for item in (gold if isinstance(gold, list) else [gold])
    ]
    return [re.sub(r"^(-?\d+)\.0$", r"\1", str(text).rpartition("####")[2].strip()) for text in texts]


def last_box(solution: str) -> str:
    rest, depth = solution.rpartition("\\boxed{")[2], 1
    for place, character in enumerate(rest):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return rest[:place].strip()
    return rest


def plainly(gold: str) -> str:
    """Golds that agree in this form are one answer, written with other spacing, case, article or unit."""
    text = re.sub(r"^(?:the|an?) |(?<=\d) \([a-z ]+\)$|[\s$]|(?<=\d),(?=\d{3})|\.$", "", gold.casefold())
    return repr(float(text)) if re.fullmatch(r"-?\d+(\.\d+)?", text) else text


def pay(game: Any, deal: Any, reply: str) -> float:
    state = game.begin(deal, 0)
    (decision,) = state.decisions()
    state.apply({decision.seat: reply})
    return state.returns()[decision.seat]


def measure(file: str, most: int, show: int) -> str:
    game: Any = selfplay.make_game("task", data=file)
    count = sum(len(table.rows) for tables in read_tables(file).values() for table in tables)
    set_aside = count - sum(len(game.data.rows(split)) for split in SPLITS)
    deals, rng = [deal for split in SPLITS for deal in game.held_out(split, count)], Random(0)
    golds = [golds_of(deal.row) for deal in deals]
    unpaid, overpaid = [], []
    tried = rng.sample(range(len(deals)), min(most, len(deals)))
    for number, index in enumerate(tried):
        deal, own, sentence = deals[index], golds[index], SENTENCES[number % len(SENTENCES)]
        others = (rng.choice(other) for other in rng.sample(golds, len(golds)))
        other = next(gold for gold in others if plainly(gold) not in map(plainly, own))
        if pay(game, deal, reply := sentence.format(rng.choice(own))) < 1:
            unpaid.append(f"  unpaid: {reply!r} on {deal.row.where}")
        if pay(game, deal, reply := sentence.format(other)) > 0:
            overpaid.append(f"  paid: {reply!r} for {own} on {deal.row.where}")
    shares = f"{1 - len(unpaid) / len(tried):.1%} | {len(overpaid) / len(tried):.2%}"
    line = f"| {Path(file).name} | {count:,} | {set_aside:,} | {len(tried):,} | {shares} |"
    return "\n".join([line, *unpaid[:show], *overpaid[:show]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--rows", type=int, default=2000, help="try at most so many distinct rows of each file")
    parser.add_argument("--show", type=int, default=0, help="print so many misgraded replies of each kind")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| File | Rows | Set aside | Tried | Own gold paid | Another's paid |\n|---|---|---|---|---|---|")
    for file in arguments.files:
        try:
            print(measure(file, arguments.rows, arguments.show), flush=True)
        except selfplay.SelfplayError as error:
            print(f"| {Path(file).name} | refused: {error!s:.150} |", flush=True)


if __name__ == "__main__":
    main()
