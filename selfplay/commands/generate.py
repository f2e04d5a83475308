"""`selfplay generate` runs a trained policy over a file of rows, and writes them out with its replies."""

import json
import logging
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from selfplay.cluster.process import tuned
from selfplay.commands.compose.habits import user_path
from selfplay.commands.compose.handed_over import HandedOver, add_arguments, read_arguments
from selfplay.core.episode import Player
from selfplay.core.schemas import compact
from selfplay.core.seeds import derive, fingerprint
from selfplay.data.fields import fold
from selfplay.data.new_rows import NewRows, read_new_rows
from selfplay.data.row import Row
from selfplay.games.conversation.prompter import Dialogue, Prompter, converse
from selfplay.results.row_files import check_target, write_rows
from selfplay.runs.fingerprints import code_in
from selfplay.runs.journal import Journal, opened_journal
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say

log = logging.getLogger(__name__)

ROWS_TRIED = 200
SECONDS_BETWEEN_LINES = 10

Answers = dict[str, Any]
"""The cells that a row gains."""


class Columns:
    """Names the new columns: a reply and its marks for each of the policies' turns, and the row's error."""

    def __init__(self, prompter: Prompter, stem: str | None) -> None:
        names = enumerate(prompter.columns(stem))
        self._replies = {place: name for place, name in names if prompter.steps[place].role in prompter.roles}
        self._first = next(iter(self._replies.values()))
        self.error = f"{self._first}_error"
        marks = ("", "_reasoning", "_cut", *(["_calls"] if prompter.game.tools else []))
        self.all = [f"{name}{mark}" for name in self._replies.values() for mark in marks]
        self.all.append(self.error)

    def cells(self, dialogue: Dialogue) -> Answers:
        cells: Answers = {self.error: dialogue.error} if dialogue.error else {}
        for place, reply in dialogue.replies.items():
            name = self._replies[place]
            cells |= {name: reply.text, f"{name}_cut": reply.cut}
            cells |= {f"{name}_reasoning": reply.reasoning} if reply.reasoning else {}
        return cells | {f"{self._replies[place]}_calls": compact(calls) for place, calls in dialogue.calls.items()}

    def filled(self, answers: Sequence[Answers]) -> dict[str, list[Any]]:
        """Leave out a later turn, or reasoning, that no row has."""
        used = {self._first, f"{self._first}_cut", self.error}.union(*answers)
        return {name: [cells.get(name) for cells in answers] for name in self.all if name in used}

    def is_cut(self, cells: Answers) -> bool:
        return any(cells.get(f"{name}_cut") for name in self._replies.values())


def generate(
    handed: HandedOver, prompter: Prompter, rows: NewRows, target: Path, greedy: bool, stem: str | None, batch: int
) -> str:
    """Returns what was written, in words."""
    columns = Columns(prompter, stem)
    if taken := [name for name in columns.all if fold(name) in map(fold, rows.fields)]:
        raise SelfplayError(f"{rows.source} already has a column '{taken[0]}'; name the new one with --column")
    _check_rows(prompter, rows)
    loaded = handed.players(greedy)
    players = {role: loaded[handed.policy_of(role)] for role in prompter.roles}
    version = fingerprint([[player.version for player in players.values()], handed.seed, prompter.version, columns.all])
    if specs := prompter.game.options.tool_specs():
        version = fingerprint([version, code_in(json.loads(compact([spec for _, spec in specs.values()])))])
    keys = [f"{index}:{fingerprint(dict(row))}" for index, row in enumerate(rows.typed)]
    with opened_journal(target.with_name(f"{target.name}.partial"), version) as journal:
        waiting = [index for index, key in enumerate(keys) if key not in journal.entries]
        if len(waiting) < len(keys):
            _note(f"Continuing: {len(keys) - len(waiting):,} of {len(keys):,} rows were answered before")
        for indices in _batches(waiting, batch, len(keys), journal):
            dialogues = _answered(prompter, players, rows.typed, indices, handed.seed)
            journal.add({keys[index]: columns.cells(each) for index, each in zip(indices, dialogues, strict=True)})
        answers = [journal.entries[key] for key in keys]
        errors = [
            (row, cells[columns.error])
            for row, cells in zip(rows.typed, answers, strict=True)
            if columns.error in cells
        ]
        if has_replies := any(cells.keys() - {columns.error} for cells in answers):
            write_rows(target, rows.as_written, columns.filled(answers), rows.parquet)
    first = "".join(error if row.where in error else f"{row.where}: {error}" for row, error in errors[:1])
    if not has_replies:
        raise SelfplayError(f"no row could be answered. {first}")
    if errors:
        log.warning(
            "warning: %s has the reason why %s of the rows failed. %s", columns.error, f"{len(errors):,}", first
        )
    cut = sum(map(columns.is_cut, answers))
    written = f"Wrote {len(keys):,} {'row' if len(keys) == 1 else 'rows'} to {target}, with "
    written += f"{'greedy' if greedy else 'sampled'} replies."
    return f"{written} In {cut:,}, a reply was cut at its token limit; see sampling.max_tokens." if cut else written


def _answered(
    prompter: Prompter, players: Mapping[str, Player], rows: Sequence[Row], indices: Sequence[int], seed: int
) -> list[Dialogue]:
    """A row's draws depend on its place, and not on its batch."""
    seeds = [derive("generate", seed, index) for index in indices]
    return converse(prompter, [rows[index] for index in indices], players, seeds)


def _check_rows(prompter: Prompter, rows: NewRows) -> None:
    """Before a model loads, refuse a file in which hardly any row makes a prompt, and name columns that it lacks."""
    sample, problems = rows.typed[:: max(1, len(rows.typed) // ROWS_TRIED)], []
    for row in sample:
        try:
            (dialogue := Dialogue(prompter)).begin(row)
            prompter.game.tools.check(dialogue.row)
            dialogue.next_decision()
        except SelfplayError as error:
            problems.append(error)
    if len(problems) == len(sample):
        raise problems[0]
    if lacking := prompter.lacking(list(rows.typed[0])):
        log.warning("warning: the run's prompts also showed %s, which %s lacks", ", ".join(lacking), rows.source)
    turns = [place for place, step in enumerate(prompter.steps) if step.role in prompter.roles]
    for step, column in list(zip(prompter.steps, prompter.columns(), strict=True))[turns[0] : turns[-1]]:
        if step.role not in prompter.roles and not step.when and column not in rows.typed[0]:
            log.warning("warning: the exchange ends before %s speaks, since there is no column '%s'", step.role, column)
            break


def _batches(waiting: Sequence[int], size: int, total: int, journal: Journal) -> Iterator[Sequence[int]]:
    began = said_at = time.monotonic()
    for start in range(0, len(waiting), size):
        if start and time.monotonic() - said_at >= SECONDS_BETWEEN_LINES:
            said_at, left = time.monotonic(), len(waiting) - start
            minutes = (said_at - began) / start * left / 60
            _note(f"{total - left:,} of {total:,} rows are kept in {journal.path}; {minutes:,.1f} minutes left")
        yield waiting[start : start + size]


def _note(text: str) -> None:
    say(text, file=sys.stderr)


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay generate", description="Add a trained policy's reply to each row of a file.")
    parser.add_argument("source", metavar="RUN", help="DIR (its best on validation), DIR@start, DIR@3, or an export")
    parser.add_argument("rows", metavar="ROWS", help="a file, a folder or hf:ID, as for env.data")
    parser.add_argument("target", metavar="TARGET", type=user_path, help="a new .csv, .tsv, .jsonl or .parquet file")
    add_arguments(parser, "env.prompt_field=text env.encoding=cp1252")
    parser.add_argument("--column", metavar="NAME", help="for the replies, in place of `reply` or the role's name")
    parser.add_argument("--batch", type=int, default=64, help="rows that are answered, and then saved, together")
    chosen = parser.parse_intermixed_args(arguments)
    settings, fields, greedy = read_arguments(chosen, env_keys=("encoding", "data_options"))
    if chosen.batch < 1:
        raise SelfplayError("--batch must be at least 1")
    check_target(chosen.target)
    handed = HandedOver(chosen.source, chosen.policy, settings, " with --policy", all_roles=True)
    prompter, env = handed.prompter(chosen.system), settings.get("env", {})
    rows = read_new_rows(chosen.rows, env.get("encoding"), env.get("data_options", {}), fields)
    try:
        with tuned(None):
            say(generate(handed, prompter, rows, chosen.target, greedy, chosen.column, chosen.batch))
    except KeyboardInterrupt:
        _note("To go on, repeat the command.")
        raise
